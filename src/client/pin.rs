//! Pinned connections: a client's own, in its own protocol, at most one for each node.
//! One goes back to the pool only when no reply is owed and the client has left no state on it.

use std::collections::HashSet;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use super::pubsub::Confirmation;
use super::routed::Watch;
use super::transaction::Transaction;
use super::{Client, Fail, Outcome};
use crate::command::{Command, Kind};
use crate::engine::{BACKLOG, Closed, Effect, Engine};
use crate::resp::{Data, Encode, OwnedRequest, Protocol};
use crate::upstream::{Connection, Login, NodeId, PoolKey};

pub(super) struct Pin {
    pub key: PoolKey,
    pub connection: Connection,
    /// Replies that are owed.
    pub owed: usize,
    /// The names that it is subscribed to, for each kind of `Channels`.
    pub subscribed: [HashSet<Bytes>; 3],
    pub watching: bool,
    /// It carries every command of the client.
    pub sticky: bool,
    /// It may have state that the proxy can't see, so no other client gets it.
    pub private: bool,
    /// It bears the client's name, and its id may be known. If it ends, so does the client.
    pub identified: bool,
    /// WAIT has to judge it.
    pub wrote: bool,
    /// Its sending half is closed.
    pub spent: bool,
    /// Its next reply answers a PING of the proxy's own.
    pub pinging: bool,
    pinged_at: Instant,
}

#[derive(Default)]
pub(super) struct Pins {
    pub held: Vec<Pin>,
    pub transaction: Option<Box<Transaction>>,
    pub watch: Option<Watch>,
    /// The masters on which it listens to keyspace notifications.
    pub listening_on: Vec<NodeId>,
    /// A connection that carried writes is gone.
    pub lost_writes: bool,
}

/// How a wait for a reply may end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaiting {
    Reply,
    Confirmation,
    /// The command may block, so Redis is told when the client leaves.
    Unknown,
    /// It also ends with the sidecar.
    Blocked,
}

impl Pin {
    pub fn is_subscribed(&self) -> bool {
        self.subscribed.iter().any(|names| !names.is_empty())
    }

    /// Whether the client would notice its loss.
    fn has_state(&self) -> bool {
        self.watching || self.sticky || self.identified || self.is_subscribed()
    }

    fn is_reusable(&self) -> bool {
        !self.has_state() && !self.private && !self.spent && !self.pinging && self.owed == 0
    }

    /// The server's `timeout` must not end the pin of a client that is busy on the links.
    fn keep_alive(&mut self, interval: Duration) {
        if !self.pinging && !self.sticky && !self.is_subscribed() && self.pinged_at.elapsed() >= interval {
            (self.pinging, self.pinged_at) = (true, Instant::now());
            self.connection.output.tail().command(&[b"PING"]);
        }
    }
}

impl Pins {
    #[inline]
    pub fn any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether no command may go on a link.
    #[inline]
    pub fn take_everything(&self, protocol: Protocol) -> bool {
        let takes = |pin: &Pin| pin.sticky || (protocol == Protocol::Resp2 && pin.is_subscribed());
        self.transaction.is_some() || self.held.iter().any(takes)
    }

    /// The pin that takes a command which a link could carry. A PING keeps the server's `timeout` from closing the
    /// connection that stands for the client, and a subscriber's own messages have a fixed place among its replies.
    pub fn claimant(&self, command: Command, is_cluster: bool) -> Option<NodeId> {
        let publishes = || command.kind == Kind::Script || matches!(command.spec.name, "publish" | "spublish");
        let claims = |pin: &&Pin| {
            pin.sticky
                || (pin.identified && command.kind == Kind::Echo)
                || (!is_cluster && pin.is_subscribed() && publishes())
        };
        self.held.iter().find(claims).map(|pin| pin.key.node.id)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some() || self.held.iter().any(|pin| pin.watching)
    }

    /// Whether every node on which the client has state still has its role.
    pub fn are_current(&self, engine: &Engine) -> bool {
        let topology = engine.topology();
        let matters =
            |pin: &Pin| pin.has_state() || pin.owed > 0 || (self.transaction.is_some() && !topology.is_cluster());
        self.held.iter().all(|pin| topology.is_current(pin.key.node) || !matters(pin))
            && (self.listening_on.is_empty() || topology.has_masters(&self.listening_on))
    }

    pub fn on(&mut self, node: NodeId) -> &mut Pin {
        self.held.iter_mut().find(|pin| pin.key.node.id == node).expect("the client holds a pin on the node")
    }

    fn discard(&mut self, index: usize) {
        self.lost_writes |= self.held.swap_remove(index).wrote;
    }
}

impl Client {
    /// Makes sure that the client holds a connection to a node.
    pub(super) async fn pin(&mut self, node: NodeId) -> Outcome<&mut Pin> {
        let (target, failure) = {
            let engine = self.handle.shared.lock();
            let target = engine.target(node, &self.session.login).filter(|_| self.pins.are_current(&engine));
            (target.ok_or(Closed::UpstreamLost)?, engine.failure(self.handle.id, node).map(|error| error.reply()))
        };
        match self.pins.held.iter().position(|pin| pin.key.node.id == node) {
            Some(held) if self.pins.held[held].key.node == target.node => return Ok(&mut self.pins.held[held]),
            Some(outdated) => self.pins.discard(outdated),
            None => {}
        }
        failure.map_or(Ok(()), |reply| Err(Fail::Reply(reply)))?;
        let login = Login { credentials: target.credentials.clone(), database: target.database };
        let key = PoolKey { node: target.node, login: Some(login), protocol: self.session.protocol };
        let pooled = self.handle.shared.pool.lock().take(&key);
        let connection = match pooled {
            Some(connection) => connection,
            None => {
                self.handle.shared.dialer.pinned(&target, key.protocol).await.map_err(|e| Fail::Reply(e.reply()))?
            }
        };
        let [watching, sticky, private, identified, wrote, spent, pinging] = [false; 7];
        let subscribed = Default::default();
        self.pins.held.push(Pin {
            key,
            connection,
            owed: 0,
            subscribed,
            watching,
            sticky,
            private,
            identified,
            wrote,
            spent,
            pinging,
            pinged_at: Instant::now(),
        });
        Ok(self.pins.on(node))
    }

    /// Gives a pin the client's name and library, which CLIENT LIST then shows.
    pub(super) async fn identify(&mut self, node: NodeId) -> Outcome {
        if std::mem::replace(&mut self.pin(node).await?.identified, true) || self.pins.transaction.is_some() {
            return Ok(());
        }
        let name = self.session.name.as_ref().map(|name| OwnedRequest::of(&[b"CLIENT", b"SETNAME", name]));
        for request in name.into_iter().chain(self.session.library.clone()) {
            self.call(node, &request.view().args().collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    pub(super) fn send(&mut self, node: NodeId, request: Bytes) {
        let pin = self.pins.on(node);
        pin.connection.output.push(Data::Shared(request));
        pin.owed += 1;
    }

    /// Runs a command of the proxy's own on a pin that the client holds.
    pub(super) async fn call(&mut self, node: NodeId, args: &[&[u8]]) -> Result<Bytes, Closed> {
        let pin = self.pins.on(node);
        pin.connection.output.tail().command(args);
        pin.owed += 1;
        self.receive(node, Awaiting::Reply).await
    }

    /// Carries a change of the session over to the held pins.
    pub(super) async fn repeat_on_pins(&mut self, args: &[&[u8]]) -> Outcome {
        for index in 0..self.pins.held.len() {
            let pin = &mut self.pins.held[index];
            (pin.private, pin.key.protocol) = (true, self.session.protocol);
            let node = pin.key.node.id;
            Fail::check(self.call(node, args).await?).map_err(|_| Closed::UpstreamLost)?;
        }
        Ok(())
    }

    pub(super) async fn repeat_on_identified_pins(&mut self, args: &[&[u8]]) -> Outcome {
        for node in self.pinned_nodes(|pin| pin.identified) {
            self.call(node, args).await?;
        }
        Ok(())
    }

    pub(super) fn pinned_nodes(&self, applies: impl Fn(&Pin) -> bool) -> Vec<NodeId> {
        self.pins.held.iter().filter(|pin| applies(pin)).map(|pin| pin.key.node.id).collect()
    }

    /// The next reply of a pin. Meanwhile the client gets its earlier replies and its messages.
    pub(super) async fn receive(&mut self, node: NodeId, awaiting: Awaiting) -> Result<Bytes, Closed> {
        let index = self.pins.held.iter().position(|pin| pin.key.node.id == node).expect("the node is pinned");
        let may_block = matches!(awaiting, Awaiting::Unknown | Awaiting::Blocked);
        let reply = poll_fn(|cx| {
            loop {
                if let Poll::Ready(reply) = self.poll_pin(index, awaiting == Awaiting::Confirmation, cx) {
                    return Poll::Ready(reply);
                }
                let others = (0..self.pins.held.len()).filter(|&other| other != index && may_block);
                for other in others.filter(|&other| self.pins.held[other].is_subscribed()).collect::<Vec<_>>() {
                    _ = self.poll_pin(other, false, cx)?.map(drop);
                }
                let was_backlogged = self.wire.output.len() >= BACKLOG;
                self.wire.poll_exchange(cx, self.config.limits.request, may_block)?;
                let mut engine = self.handle.shared.lock();
                let progress = engine.collect(self.handle.id, cx, &mut self.wire.output)?;
                if !self.pins.are_current(&engine) {
                    return Poll::Ready(Err(Closed::UpstreamLost));
                }
                drop(engine);
                // Redis then answers what it can and abandons a command that blocks, so that no job is lost.
                let pin = &mut self.pins.held[index];
                let is_leaving = (may_block && self.wire.ended) || (awaiting == Awaiting::Blocked && progress.draining);
                if is_leaving && !pin.spent && pin.connection.output.is_empty() {
                    pin.spent = true;
                    _ = std::pin::Pin::new(&mut pin.connection.stream).poll_shutdown(cx);
                }
                if !was_backlogged || self.wire.output.len() >= BACKLOG {
                    return Poll::Pending;
                }
            }
        });
        let reply = reply.await.map_err(|closed| if self.pins.held[index].spent { Closed::Left } else { closed })?;
        self.pins.held[index].owed -= 1;
        Ok(reply)
    }

    /// Passes messages on until a reply comes. A client that does not read makes its messages wait in Redis.
    fn poll_pin(&mut self, index: usize, wants_confirmation: bool, cx: &mut Context) -> Poll<Result<Bytes, Closed>> {
        let (pin, output) = (&mut self.pins.held[index], &mut self.wire.output);
        let (before, mut has_moved) = (output.len(), false);
        let mut poll = || {
            _ = pin.connection.poll_write(cx).map_err(|_| Closed::UpstreamLost)?;
            while output.len() < BACKLOG {
                let Some(frame) = pin.connection.frame().map_err(|_| Closed::UpstreamLost)? else {
                    if pin.connection.input.len() as u64 > self.config.limits.output {
                        return Poll::Ready(Err(Closed::OutputLimit));
                    }
                    ready!(pin.connection.poll_read(cx)).map_err(|_| Closed::UpstreamLost)?;
                    continue;
                };
                let is_array = frame[0] == b'*' && pin.key.protocol == Protocol::Resp2;
                let is_push = frame[0] == b'>' || (is_array && (wants_confirmation || pin.is_subscribed()));
                match is_push.then(|| Confirmation::apply(&frame, pin)) {
                    None if pin.pinging => pin.pinging = false,
                    None | Some(Confirmation::Pong) => return Poll::Ready(Ok(frame)),
                    Some(Confirmation::Applied) if wants_confirmation => return Poll::Ready(Ok(frame)),
                    // Redis ends a shard channel's subscriptions when its slot moves.
                    Some(Confirmation::Applied) => has_moved = true,
                    Some(Confirmation::Message) => output.push(Data::Shared(frame)),
                }
            }
            Poll::Pending
        };
        let polled = poll();
        if self.wire.output.len() > before {
            self.engine().after(&Effect::message(), self.pins.held[index].key.node.id, &[]);
        }
        if has_moved { Poll::Ready(Err(Closed::UpstreamLost)) } else { polled }
    }

    /// Takes the messages of pins that owe nothing. Returns whether more may wait behind the client's backlog.
    pub(super) fn poll_idle_pins(&mut self, cx: &mut Context) -> Result<bool, Closed> {
        for index in (0..self.pins.held.len()).rev() {
            let matters = self.pins.held[index].has_state() || self.pins.transaction.is_some();
            if self.pins.transaction.is_none() {
                self.pins.held[index].keep_alive(self.config.upstream.timeout);
            }
            if self.poll_pin(index, false, cx).is_ready() {
                if matters {
                    return Err(Closed::UpstreamLost);
                }
                self.pins.discard(index);
            }
        }
        Ok(self.wire.output.len() >= BACKLOG)
    }

    /// Follows each command that ran by itself.
    pub(super) fn release_pins(&mut self) {
        if self.wire.input.is_empty() {
            self.wire.input = Default::default();
        }
        self.pins.held.retain(|pin| !pin.spent);
        if self.pins.transaction.is_none() {
            self.pool(|pin| pin.is_reusable() && !pin.wrote);
        }
        self.engine().set_bypass(self.handle.id, self.pins.is_in_transaction());
    }

    /// Ends all that the client has on pinned connections.
    pub(super) fn give_up_pins(&mut self) {
        if self.pins.transaction.is_none() {
            self.pool(Pin::is_reusable);
        }
        self.pins = Pins::default();
    }

    fn pool(&mut self, applies: impl Fn(&Pin) -> bool) {
        for pin in self.pins.held.extract_if(.., |pin| applies(pin)) {
            let now = self.handle.shared.lock().now();
            self.handle.shared.pool.lock().put(pin.key, pin.connection, now);
        }
    }
}
