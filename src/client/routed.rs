//! Pinned commands in a Cluster: taken to their slot's node, and after it when it moves.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::pin::Awaiting;
use super::transaction::{acts_on_client, changes_protocol};
use super::{Client, Fail, Outcome};
use crate::command::{Command, Kind, Pinned};
use crate::engine::{CROSS_SLOT, Placement, UNSETTLED};
use crate::resp::{self, OK, OwnedRequest, Protocol};
use crate::upstream::{NodeId, Redirect};

const ABORTED: &str = "EXECABORT Transaction discarded because of previous errors.";

/// The slot of a client's watched keys. They are all on the one pin that is `watching`, unless the slot has moved.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    slot: u16,
}

/// Paces the attempts at one command.
pub(super) struct Redirects {
    count: u32,
    deadline: Instant,
    timeout: Duration,
}

impl Redirects {
    pub async fn pause(&mut self) -> Outcome {
        // A command may have blocked for any time before its first redirect.
        if self.count == 0 {
            self.deadline = Instant::now() + self.timeout;
        }
        self.count += 1;
        if self.count > 3 {
            sleep(Duration::from_millis(10)).await;
        }
        if Instant::now() > self.deadline { Err(Fail::Reply(Bytes::from_static(UNSETTLED))) } else { Ok(()) }
    }
}

fn cross_slot<T>() -> Outcome<T> {
    Err(Fail::Reply(Bytes::from_static(CROSS_SLOT)))
}

impl Client {
    pub(super) fn redirects(&self) -> Redirects {
        Redirects { count: 0, deadline: Instant::now(), timeout: self.config.upstream.timeout }
    }

    pub(super) fn redirect(&self, node: NodeId, reply: &[u8]) -> Option<Redirect> {
        resp::is_error(reply).then(|| self.engine().pinned_redirect(node, reply))?
    }

    fn slot(&self, command: Command) -> Outcome<Option<u16>> {
        match self.engine().place([command]) {
            Placement::Anywhere => Ok(None),
            Placement::Slot { slot, .. } => Ok(Some(slot)),
            Placement::Scattered => cross_slot(),
        }
    }

    pub(super) async fn cluster_command(&mut self, kind: Pinned, request: &OwnedRequest) -> Outcome {
        let command = Command::new(request.view());
        match kind {
            Pinned::Opaque | Pinned::Sticky => Self::refuse_on_cluster(command, "in front of a Cluster"),
            Pinned::Admin | Pinned::Unannounced => self.fan_out(request).await,
            Pinned::Multi => {
                self.pins.transaction = Some(Box::default());
                self.reply(OK)
            }
            Pinned::Unwatch => self.unwatch().await.and_then(|()| self.reply(OK)),
            Pinned::Watch => {
                let slot = self.slot(command)?.expect("WATCH names a key");
                if self.pins.watch.is_some_and(|watch| watch.slot != slot) {
                    return cross_slot();
                }
                self.route(request).await?;
                self.pins.watch = self.pins.is_in_transaction().then_some(Watch { slot });
                Ok(())
            }
            _ => self.route(request).await,
        }
    }

    async fn unwatch(&mut self) -> Outcome {
        self.pins.watch = None;
        for node in self.pinned_nodes(|pin| pin.watching) {
            self.exchange(node, &OwnedRequest::of(&[b"UNWATCH"])).await?;
        }
        Ok(())
    }

    /// A command whose keys are not known starts at a guess, and the redirect corrects it.
    pub(super) async fn route(&mut self, request: &OwnedRequest) -> Outcome {
        let slot = self.slot(Command::new(request.view()))?;
        let reply = self.follow_redirects(slot, std::slice::from_ref(request)).await?;
        self.reply(reply)
    }

    /// Runs one command or one transaction until no redirect stops it. Returns the last reply.
    async fn follow_redirects(&mut self, mut slot: Option<u16>, requests: &[OwnedRequest]) -> Outcome<Bytes> {
        let (mut redirects, mut ask) = (self.redirects(), None);
        loop {
            let owner = slot.map_or_else(|| self.home(), |slot| self.engine().topology().owner(slot));
            let (reply, redirect) = self.attempt(ask.unwrap_or(owner), ask.is_some(), requests).await?;
            ask = match redirect {
                None => return Ok(reply),
                Some(Redirect::Ask(_, endpoint)) => Some(self.engine().master_at(endpoint).id),
                Some(Redirect::TryAgain) => None,
                Some(Redirect::Moved(moved, _)) => {
                    slot = Some(moved);
                    None
                }
            };
            redirects.pause().await?;
        }
    }

    async fn attempt(
        &mut self,
        node: NodeId,
        asking: bool,
        requests: &[OwnedRequest],
    ) -> Outcome<(Bytes, Option<Redirect>)> {
        self.pin_for(node, Command::new(requests[0].view()).kind).await?;
        if asking {
            self.send(node, resp::command(&[b"ASKING"]).into());
            self.receive(node, Awaiting::Reply).await?;
        }
        // The commands follow MULTI only once it is accepted, or else they would run by themselves.
        let (first, rest) = requests.split_first().expect("there is a request");
        let mut reply = self.exchange(node, first).await?;
        let mut redirect = self.redirect(node, &reply);
        if !resp::is_error(&reply) {
            for sent in rest.iter().map(|request| self.prepare(node, request)).collect::<Vec<_>>() {
                reply = self.conclude(node, &sent).await?;
                redirect = redirect.or_else(|| self.redirect(node, &reply));
            }
        }
        Ok((reply, redirect))
    }

    /// An open transaction has no node until its keys are known, so it waits here for its EXEC.
    pub(super) async fn queue_locally(&mut self, request: &OwnedRequest) -> Outcome {
        let command = Command::new(request.view());
        let slot = match command.kind {
            _ if !command.has_valid_arity() => Err(Fail::arity(command.spec.name)),
            Kind::Pinned(Pinned::Exec) => return self.exec(request).await,
            Kind::Pinned(Pinned::Discard) => {
                self.pins.transaction = None;
                return self.unwatch().await.and_then(|()| self.reply(OK));
            }
            Kind::Pinned(Pinned::Multi) => return Err(Fail::error("ERR MULTI calls can not be nested")),
            Kind::Pinned(Pinned::Watch) => return Err(Fail::error("ERR WATCH inside MULTI is not allowed")),
            Kind::Pinned(Pinned::Unknown) => Ok(None),
            kind if changes_protocol(kind)
                || acts_on_client(kind)
                || matches!(kind, Kind::Pinned(Pinned::Admin | Pinned::Unannounced | Pinned::Keyspace)) =>
            {
                Self::refuse_on_cluster(command, "inside a transaction on a Cluster")
            }
            _ => self.slot(command),
        };
        let watched = self.pins.watch.map(|watch| watch.slot);
        let transaction = self.pins.transaction.as_mut().expect("a transaction is open");
        let known = transaction.slot.or(watched);
        let slot =
            slot.and_then(|slot| if slot.zip(known).is_some_and(|(a, b)| a != b) { cross_slot() } else { Ok(slot) });
        transaction.slot = slot.inspect_err(|_| transaction.failed = true)?.or(known);
        transaction.charge(request, &self.config.limits)?;
        transaction.queued.push(request.clone());
        self.reply(resp::QUEUED)
    }

    async fn exec(&mut self, exec: &OwnedRequest) -> Outcome {
        let transaction = self.pins.transaction.take().expect("a transaction is open");
        let guess = transaction.queued.iter().find_map(|request| self.slot(Command::new(request.view())).ok()?);
        let requests: Vec<_> =
            [OwnedRequest::of(&[b"MULTI"])].into_iter().chain(transaction.queued).chain([exec.clone()]).collect();
        // A watched key that has moved counts as changed.
        let changed = Bytes::from_static(if self.session.protocol == Protocol::Resp2 { b"*-1\r\n" } else { b"_\r\n" });
        let reply = match self.pinned_nodes(|pin| pin.watching)[..] {
            _ if transaction.failed => Err(Fail::error(ABORTED)),
            [] => self.follow_redirects(transaction.slot.or(guess), &requests).await,
            [node] => self.attempt(node, true, &requests).await.map(|(reply, moved)| moved.map_or(reply, |_| changed)),
            _ => Ok(changed),
        };
        if let Err(Fail::Closed(closed)) = reply {
            return Err(closed.into());
        }
        self.unwatch().await?;
        self.reply(reply?)
    }
}
