//! Commands that a rule intercepts. Those that follow in the input and are of the same kind share their round trips.

mod backfill;
mod leases;
mod origin;
mod read;
mod shelter;

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

pub(super) use self::leases::Held;
use super::{Client, Outcome};
use crate::command::{Command, Kind};
use crate::engine::{Closed, Intercept};
use crate::resp::OwnedRequest;

/// The most commands that run together.
const DEPTH: usize = 128;

impl Client {
    /// Runs a command that a link could carry, in whatever state the client is.
    pub(super) async fn guarded_command(&mut self, request: &OwnedRequest) -> Outcome {
        let command = Command::new(request.view());
        let intercept = self.engine().intercept(self.handle.id, command);
        let is_pinned = self.pins.take_everything(self.session.protocol) || !self.fits_a_link(command);
        let selects_rows =
            self.pins.transaction.as_ref().is_some_and(|it| it.selects(self.config.upstream.url.database));
        match intercept {
            _ if selects_rows && self.engine().writes_to_origin(command) => self.write_to_origin(command).await,
            Some(Intercept::Read) if !is_pinned => {
                let reads = self.gather(request, |next, _| matches!(next.kind, Kind::Cached(_)));
                self.guarded_reads(&reads).await
            }
            Some(Intercept::WatchedRead) if !is_pinned => {
                let reply = self.handle.run(|engine, id| engine.submit(id, command)).await?;
                let reply = self.read_through_pinned(request, reply).await?;
                self.reply(reply)
            }
            Some(Intercept::OriginWrite) => self.write_to_origin(command).await,
            Some(Intercept::Backfill) if !is_pinned => {
                let writes = self.gather(request, |_, intercept| intercept == Some(Intercept::Backfill));
                self.backfill(&writes).await
            }
            Some(Intercept::Backfill) => self.backfill_on_pin(request).await,
            _ if is_pinned && self.engine().guards_write(command) => {
                self.handle.run(|engine, id| engine.void_leases(id, command)).await?;
                self.pass_on(request).await
            }
            _ => self.pass_on(request).await,
        }
    }

    async fn pass_on(&mut self, request: &OwnedRequest) -> Outcome {
        if self.pins.transaction.is_some() {
            self.in_transaction(request).await
        } else {
            self.diverted_command(request).await
        }
    }

    fn fits_a_link(&self, command: Command) -> bool {
        command.request.raw().len() <= super::batch::MAX_SHARED.min(self.config.limits.request as usize)
    }

    /// A request, and those behind it in the input that are `wanted`.
    fn gather(
        &mut self,
        first: &OwnedRequest,
        wanted: impl Fn(Command, Option<Intercept>) -> bool,
    ) -> Vec<OwnedRequest> {
        let (mut engine, id, mut requests) = (self.handle.shared.lock(), self.handle.id, vec![first.clone()]);
        let mut room = super::batch::MAX_SHARED.min(self.config.limits.request as usize);
        while requests.len() < DEPTH
            && let Some(next) = self.wire.take_if(self.access.limits(), |next| {
                next.request.raw().len() <= room && next.has_valid_arity() && wanted(next, engine.intercept(id, next))
            })
        {
            room -= next.view().raw().len();
            requests.push(next);
        }
        engine.count_commands(requests.len() as u64 - 1);
        requests
    }

    /// Awaits something that may take long. Meanwhile the client gets its earlier replies and its messages.
    pub(super) async fn meanwhile<T>(&mut self, future: impl Future<Output = T>) -> Result<T, Closed> {
        let mut future = pin!(future);
        poll_fn(|cx| {
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            self.poll_idle_pins(cx)?;
            self.wire.poll_exchange(cx, self.config.limits.request, false)?;
            Poll::Pending
        })
        .await
    }
}
