//! One client's connection. Commands that a link can carry go to the engine in batches.
//! Any other waits until those are answered, and then runs by itself.

mod access;
mod batch;
mod facade;
mod fan_out;
mod guarded;
mod invalidate;
mod keyspace;
mod locks;
mod nearcache;
mod opaque;
mod pin;
mod pubsub;
mod relay;
mod routed;
mod session;
mod transaction;
mod wait;
mod wire;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;

use self::access::Access;
use self::batch::Next;
use self::pin::Pins;
use self::session::Session;
use self::wire::Wire;
use crate::command::{self, Command, Kind};
use crate::config::Config;
use crate::engine::{Closed, Handle, Shared, Turn};
use crate::origin::Origin;
use crate::resp::{Data, Encode, OwnedRequest};
use crate::upstream::Stream;

/// Where a client connected.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// The proxy's own number for it.
    pub id: u64,
    /// The listener can be reached from beyond this machine.
    pub is_exposed: bool,
    /// The address that it dialed, unless that was a Unix socket.
    pub address: Option<SocketAddr>,
}

struct Client {
    handle: Handle,
    config: Arc<Config>,
    origin: Arc<Origin>,
    arrival: Arrival,
    wire: Wire,
    access: Access,
    session: Session,
    pins: Pins,
    held: guarded::Held,
    locks: Vec<locks::Kept>,
}

/// Why a command that runs by itself has no ordinary reply.
enum Fail {
    /// The client gets this, and goes on.
    Reply(Bytes),
    Closed(Closed),
}

type Outcome<T = ()> = Result<T, Fail>;

impl From<Closed> for Fail {
    fn from(closed: Closed) -> Self {
        Self::Closed(closed)
    }
}

impl Fail {
    fn error(message: impl AsRef<[u8]>) -> Self {
        Self::Reply(crate::resp::error(message))
    }

    fn arity(name: &str) -> Self {
        Self::error(format!("ERR wrong number of arguments for '{name}' command"))
    }

    /// Passes on a reply that is no error.
    fn check(reply: Bytes) -> Outcome<Bytes> {
        if crate::resp::is_error(&reply) { Err(Self::Reply(reply)) } else { Ok(reply) }
    }
}

/// Whether the commands behind this one would do harm without it. Clients pipeline them without looking at its
/// reply, so one that never reached Redis ends the connection, as it would have without a proxy.
fn sets_the_stage(command: Command, is_pipelined: bool) -> bool {
    use command::{Pinned, Session};
    match command.kind {
        Kind::Pinned(Pinned::Multi) => true,
        Kind::Pinned(Pinned::Watch) | Kind::Session(Session::Select | Session::Auth) => is_pipelined,
        Kind::Session(Session::Hello) => is_pipelined && command.request.count() > 4,
        _ => false,
    }
}

/// Serves a connection to its end.
pub async fn serve(shared: Arc<Shared>, origin: Arc<Origin>, stream: Stream, arrival: Arrival) {
    let handle = Handle::new(shared);
    let (config, access, login) = {
        let engine = handle.shared.lock();
        (engine.config().clone(), Access::initial(&engine, handle.id, arrival), engine.own_login())
    };
    let (wire, session) = (Wire::new(stream), Session::new(login));
    let mut client = Client {
        handle,
        config,
        origin,
        arrival,
        wire,
        access,
        session,
        pins: Pins::default(),
        held: Default::default(),
        locks: Vec::new(),
    };
    let closed = loop {
        // The rare paths are boxed, so that an idle client holds no room for them.
        let outcome = match poll_fn(|cx| client.poll_batches(cx)).await {
            Ok(next) => Box::pin(client.run_alone(next)).await,
            Err(closed) => Err(closed),
        };
        if let Err(closed) = outcome {
            break closed;
        }
    };
    Box::pin(client.close(closed)).await;
}

impl Client {
    fn engine(&self) -> Turn<'_> {
        self.handle.shared.lock()
    }

    fn is_cluster(&self) -> bool {
        self.engine().topology().is_cluster()
    }

    fn reply(&mut self, reply: impl Into<Bytes>) -> Outcome {
        self.wire.output.push(Data::Shared(reply.into()));
        Ok(())
    }

    async fn run_alone(&mut self, next: Next) -> Result<(), Closed> {
        self.await_replies().await?;
        let request = match next {
            Next::Alone => self.wire.take_if(self.access.limits(), |_| true).expect("the batch stopped at a request"),
            Next::Bad(bad) => {
                self.wire.output.push(Data::Lent(bad.reply()));
                return Err(Closed::BadRequest);
            }
        };
        self.engine().count_commands(1);
        match self.execute(&request).await {
            Ok(()) => {}
            Err(Fail::Reply(reply)) => {
                let is_fatal = reply.starts_with(b"-ERR nearcache: ")
                    && sets_the_stage(Command::new(request.view()), !self.wire.input.is_empty());
                self.wire.output.push(Data::Shared(reply));
                if is_fatal {
                    return Err(Closed::UpstreamLost);
                }
            }
            Err(Fail::Closed(closed)) => return Err(closed),
        }
        self.release_pins();
        Ok(())
    }

    async fn execute(&mut self, request: &OwnedRequest) -> Outcome {
        let command = Command::new(request.view());
        self.config = self.handle.shared.lock().config().clone();
        match command.kind {
            Kind::Session(command::Session::Http) => return Err(Closed::BadRequest.into()),
            Kind::Session(command::Session::Quit) => return self.reply(crate::resp::OK).and(Err(Closed::Left.into())),
            Kind::Session(command::Session::Reset) => return self.reset(command),
            _ => {}
        }
        self.handle.settled().await?;
        if !matches!(command.kind, Kind::Session(command::Session::Auth | command::Session::Hello)) {
            self.require_access().await?;
        }
        if let Some(node) = self.subscribed_in_resp2().filter(|_| !pubsub::changes_subscriptions(command)) {
            return self.while_subscribed(node, request).await;
        }
        match command.kind {
            kind if kind.is_shared() => self.guarded_command(request).await,
            _ if self.pins.transaction.is_some() => self.in_transaction(request).await,
            Kind::Session(session) => self.session_command(session, command).await,
            Kind::Pinned(pinned) => self.pinned_command(pinned, request).await,
            _ => unreachable!("any other kind is shared"),
        }
    }

    /// Waits for the replies of all the commands that the engine has taken.
    async fn await_replies(&mut self) -> Result<(), Closed> {
        poll_fn(|cx| {
            let mut engine = self.handle.shared.lock();
            let progress = engine.collect(self.handle.id, cx, &mut self.wire.output)?;
            drop(engine);
            if progress.idle {
                return Poll::Ready(Ok(()));
            }
            self.wire.poll_exchange(cx, self.config.limits.request, false)?;
            Poll::Pending
        })
        .await
    }

    async fn close(mut self, closed: Closed) {
        let reason = match closed {
            Closed::Left => None,
            Closed::UpstreamLost => Some("upstream_lost"),
            Closed::RequestLimit => Some("request_limit"),
            Closed::OutputLimit => Some("output_limit"),
            Closed::BadRequest => Some("bad_request"),
        };
        if let Some(reason) = reason {
            tracing::debug!(client = self.arrival.id, reason, "closing a client");
            self.handle.shared.metrics.connections_dropped.with_label_values(&[reason]).inc();
        }
        self.give_up_pins();
        if closed == Closed::RequestLimit && self.await_replies().await.is_ok() {
            self.wire.output.tail().error("ERR Protocol error: the request is larger than nearcache's limits.request");
        }
        if closed != Closed::OutputLimit {
            self.wire.finish(self.config.upstream.timeout).await;
        }
        self.give_up_leases().await;
        self.release_locks().await;
    }
}
