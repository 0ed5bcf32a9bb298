//! Commands on a pinned connection: forwarded as they are, with their effects applied before each reply leaves.

use bytes::Bytes;

use super::batch::MAX_SHARED;
use super::pin::Awaiting;
use super::transaction::changes_protocol;
use super::{Client, Fail, Outcome};
use crate::command::{Command, Kind, Pinned, Session};
use crate::config::Mode;
use crate::engine::{Closed, Effect, Placement};
use crate::hot;
use crate::resp::{OK, OwnedRequest};
use crate::upstream::{Login, NodeId};

/// The most requests that are sent ahead of their replies.
const DEPTH: usize = 256;

/// A request that has been sent.
pub(super) struct Sent {
    request: OwnedRequest,
    effect: Effect,
}

/// Whether Redis takes the command while a script keeps it busy.
fn concerns_running_script(Command { spec, request, .. }: Command) -> bool {
    match spec.name {
        "script" | "function" => request.is(1, "kill") || request.is(1, "stats"),
        name => name == "shutdown",
    }
}

impl Client {
    pub(super) fn home(&self) -> NodeId {
        self.engine().home(self.handle.id)
    }

    pub(super) async fn pinned_command(&mut self, kind: Pinned, request: &OwnedRequest) -> Outcome {
        let command = Command::new(request.view());
        if (self.config.listen.mode == Mode::Cluster || self.is_cluster()) && self.facade(request).await? {
            return Ok(());
        }
        match kind {
            _ if !command.has_valid_arity() => self.relay(self.home(), request).await,
            Pinned::Keyspace => self.list_keys(command).await,
            Pinned::Subscribe(_) | Pinned::Unsubscribe(_) => self.change_subscriptions(request).await,
            _ if self.is_cluster() => self.cluster_command(kind, request).await,
            Pinned::Opaque => self.go_opaque(request).await,
            Pinned::Admin if self.session.login.database != 0 && concerns_running_script(command) => {
                self.without_database(request).await
            }
            _ => self.relay(self.home(), request).await,
        }
    }

    /// A busy server refuses SELECT, so no new connection could get into the client's database.
    async fn without_database(&mut self, request: &OwnedRequest) -> Outcome {
        let (home, login) = (self.home(), Login { database: 0, ..self.session.login.clone() });
        let target = self.engine().target(home, &login).ok_or(Closed::UpstreamLost)?;
        let dialed = self.handle.shared.dialer.pinned(&target, self.session.protocol).await;
        let mut connection = dialed.map_err(|error| Fail::Reply(error.reply()))?;
        let args: Vec<_> = request.view().args().collect();
        let reply = tokio::time::timeout(self.config.upstream.timeout, connection.call(&args)).await;
        self.reply(reply.ok().and_then(Result::ok).ok_or(Closed::UpstreamLost)?)
    }

    /// A command that a link could carry, were it not for its size or the client's state.
    pub(super) async fn diverted_command(&mut self, request: &OwnedRequest) -> Outcome {
        let command = Command::new(request.view());
        let size = request.view().raw().len();
        if size as u64 > self.config.limits.request {
            return Err(Closed::RequestLimit.into());
        }
        let own = self.pins.claimant(command, self.is_cluster());
        let placement = self.engine().place([command]);
        match own {
            Some(node) => self.relay(node, request).await,
            None if size > MAX_SHARED && !self.is_cluster() => self.relay(self.home(), request).await,
            None if size > MAX_SHARED && placement != Placement::Scattered => self.route(request).await,
            None => {
                let reply = self.handle.run(|engine, id| engine.submit(id, command)).await?;
                self.reply(reply)
            }
        }
    }

    pub(super) async fn in_transaction(&mut self, request: &OwnedRequest) -> Outcome {
        if self.is_cluster() {
            self.queue_locally(request).await
        } else if changes_protocol(Command::new(request.view()).kind) {
            self.go_opaque(request).await
        } else {
            self.relay(self.home(), request).await
        }
    }

    /// Relays a request, and those behind it that need the same connection whatever its reply is.
    pub(super) async fn relay(&mut self, node: NodeId, request: &OwnedRequest) -> Outcome {
        let mut batch = vec![self.dispatch(node, request).await?];
        let pin = self.pins.on(node);
        let (is_sticky, is_plain) = (pin.sticky, !pin.is_subscribed() && !self.is_cluster());
        let in_transaction = self.pins.transaction.is_some();
        while batch.len() < DEPTH && is_plain {
            let follows = |kind: Kind| match kind {
                _ if in_transaction => !changes_protocol(kind) && !matches!(kind, Kind::Session(_)),
                Kind::Pinned(pinned) => pinned == Pinned::Unknown,
                _ => is_sticky && kind.is_shared(),
            };
            let last = Command::new(batch[batch.len() - 1].request.view()).kind;
            let continues = follows(last) && !matches!(last, Kind::Pinned(Pinned::Exec | Pinned::Discard));
            let is_wanted =
                |next: Command| continues && follows(next.kind) && !self.handle.shared.lock().guards_write(next);
            let Some(next) = self.wire.take_if(self.access.limits(), is_wanted) else { break };
            self.engine().count_commands(1);
            batch.push(self.prepare(node, &next));
        }
        for sent in batch {
            let reply = self.conclude(node, &sent).await?;
            self.reply(reply)?;
        }
        Ok(())
    }

    /// Runs one request on a node, and returns its reply.
    pub(super) async fn exchange(&mut self, node: NodeId, request: &OwnedRequest) -> Outcome<Bytes> {
        let sent = self.dispatch(node, request).await?;
        Ok(self.conclude(node, &sent).await?)
    }

    /// Gets the connection that a request needs, and sends it.
    pub(super) async fn dispatch(&mut self, node: NodeId, request: &OwnedRequest) -> Outcome<Sent> {
        self.pin_for(node, Command::new(request.view()).kind).await?;
        Ok(self.prepare(node, request))
    }

    pub(super) async fn pin_for(&mut self, node: NodeId, kind: Kind) -> Outcome {
        match kind {
            Kind::Pinned(Pinned::Private | Pinned::Sticky | Pinned::Opaque) => self.identify(node).await,
            // A transaction may ask for the name.
            Kind::Pinned(Pinned::Multi) if self.session.name.is_some() => self.identify(node).await,
            // Workers and subscribers are looked for by name in CLIENT LIST, which the home node answers.
            Kind::Pinned(Pinned::Blocking | Pinned::Subscribe(_)) if self.session.name.is_some() => {
                self.identify(self.home()).await?;
                self.pin(node).await.map(drop)
            }
            _ => self.pin(node).await.map(drop),
        }
    }

    pub(super) fn prepare(&mut self, node: NodeId, request: &OwnedRequest) -> Sent {
        let mut engine = self.handle.shared.lock();
        let request = engine.rewrite(Command::new(request.view())).unwrap_or_else(|| request.clone());
        let command = Command::new(request.view());
        let mut effect = engine.effect(command);
        if let Some(transaction) = &mut self.pins.transaction {
            transaction.effect.merge(std::mem::take(&mut effect));
            if command.kind == Kind::Pinned(Pinned::Exec) {
                effect = std::mem::take(&mut transaction.effect);
            }
        }
        engine.before(&effect);
        engine.note_write(self.handle.id, command);
        drop(engine);
        self.send(node, request.bytes());
        Sent { request, effect }
    }

    /// Waits for a request's reply, applies its effect, and notes the state that it left on the connection.
    pub(super) async fn conclude(&mut self, node: NodeId, sent: &Sent) -> Result<Bytes, Closed> {
        let command = Command::new(sent.request.view());
        let awaiting = match command.kind {
            _ if self.pins.transaction.is_some() => Awaiting::Reply,
            Kind::Pinned(Pinned::Blocking) | Kind::Session(Session::Wait) => Awaiting::Blocked,
            Kind::Pinned(Pinned::Unknown) => Awaiting::Unknown,
            _ => Awaiting::Reply,
        };
        let reply = self.receive(node, awaiting).await;
        let mut reply = {
            let mut engine = self.handle.shared.lock();
            engine.after(&sent.effect, node, reply.as_deref().unwrap_or_default());
            let reply = reply?;
            engine.repeat_deletes(self.handle.id, &sent.effect, &reply);
            if reply.len() >= hot::BIG {
                engine.note_reply(self.handle.id, command, &reply);
            }
            reply
        };
        let (is_ok, in_transaction) = (reply == OK, self.pins.transaction.is_some());
        if self.config.database.url.is_some() {
            reply = Box::pin(self.read_through_pinned(&sent.request, reply)).await?;
        }
        let reply = self.follow_transaction(node, &sent.request, reply)?;
        let pin = self.pins.on(node);
        // Libraries probe for features on every connection. A command that Redis lacks must not cost each one a pin.
        if !reply.starts_with(b"-ERR unknown ") || command.kind != Kind::Pinned(Pinned::Unknown) {
            pin.wrote |= sent.effect.writes();
            pin.private |= matches!(command.kind, Kind::Pinned(Pinned::Unknown | Pinned::Private));
        }
        match command.kind {
            Kind::Pinned(Pinned::Watch) if is_ok => pin.watching = true,
            Kind::Pinned(Pinned::Unwatch) if is_ok => pin.watching = false,
            Kind::Pinned(Pinned::Sticky) if is_ok => pin.sticky = true,
            Kind::Pinned(Pinned::Multi) if is_ok => self.pins.transaction = Some(Box::default()),
            // Even an EXEC that is refused ends its transaction.
            Kind::Pinned(kind @ (Pinned::Exec | Pinned::Discard))
                if in_transaction && (is_ok || kind == Pinned::Exec) =>
            {
                pin.watching = false;
                self.pins.transaction = None;
            }
            _ => {}
        }
        Ok(reply)
    }

    pub(super) fn refuse_on_cluster<T>(command: Command, place: &str) -> Outcome<T> {
        let words = if matches!(command.spec.name, "client" | "script") { 2 } else { 1 };
        let name = command.request.args().take(words).collect::<Vec<_>>().join(&b' ').to_ascii_uppercase();
        Err(Fail::error(format!("ERR nearcache: {} is not supported {place}", name.escape_ascii())))
    }
}
