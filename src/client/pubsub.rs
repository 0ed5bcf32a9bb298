//! Subscriptions. In a Cluster, one node delivers every channel, except that each master has its own keyspace
//! notifications and its own shard channels.

use bytes::Bytes;

use super::pin::{Awaiting, Pin};
use super::{Client, Fail, Outcome};
use crate::command::{Channels, Command, Kind, Pinned};
use crate::engine::Effect;
use crate::resp::{self, Encode, OwnedRequest, Protocol};
use crate::upstream::{NodeId, Redirect, slot_of};

/// What a frame from a subscribed connection is.
pub(super) enum Confirmation {
    Applied,
    Message,
    /// RESP2's reply to PING.
    Pong,
}

impl Confirmation {
    pub fn apply(frame: &Bytes, pin: &mut Pin) -> Self {
        let mut parts = resp::elements(frame).map(resp::text);
        let (channels, adds) = match parts.next().unwrap_or_default() {
            b"subscribe" => (Channels::Exact, true),
            b"psubscribe" => (Channels::Pattern, true),
            b"ssubscribe" => (Channels::Shard, true),
            b"unsubscribe" => (Channels::Exact, false),
            b"punsubscribe" => (Channels::Pattern, false),
            b"sunsubscribe" => (Channels::Shard, false),
            b"pong" => return Self::Pong,
            _ => return Self::Message,
        };
        let (names, name) = (&mut pin.subscribed[channels as usize], parts.next().unwrap_or_default());
        _ = if adds { names.insert(Bytes::copy_from_slice(name)) } else { names.remove(name) };
        Self::Applied
    }
}

pub(super) fn changes_subscriptions(command: Command) -> bool {
    matches!(command.kind, Kind::Pinned(Pinned::Subscribe(_) | Pinned::Unsubscribe(_))) && command.has_valid_arity()
}

fn is_keyspace(name: &[u8]) -> bool {
    name.starts_with(b"__key")
}

impl Client {
    /// The node that answers all other commands of a RESP2 subscriber, mostly with an error.
    pub(super) fn subscribed_in_resp2(&self) -> Option<NodeId> {
        self.pinned_nodes(Pin::is_subscribed).first().copied().filter(|_| self.session.protocol == Protocol::Resp2)
    }

    /// A node looks at a command's slot first, and its redirect would send the client past the sidecar.
    pub(super) async fn while_subscribed(&mut self, node: NodeId, request: &OwnedRequest) -> Outcome {
        let reply = self.exchange(node, request).await?;
        if self.redirect(node, &reply).is_none() {
            return self.reply(reply);
        }
        let name = request.view().arg(0).to_ascii_lowercase();
        Err(Fail::error(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this \
             context",
            name.escape_ascii()
        )))
    }

    pub(super) async fn change_subscriptions(&mut self, request: &OwnedRequest) -> Outcome {
        let view = request.view();
        let (channels, adds) = match Command::new(view).kind {
            Kind::Pinned(Pinned::Subscribe(channels)) => (channels, true),
            Kind::Pinned(Pinned::Unsubscribe(channels)) => (channels, false),
            _ => unreachable!("only these change subscriptions"),
        };
        let is_cluster = self.is_cluster();
        if channels == Channels::Shard && is_cluster {
            return self.change_shard_subscriptions(request, adds).await;
        }
        // The pin with the most has them all, so its counts are the client's.
        let count = |pin: &&Pin| pin.subscribed[..2].iter().map(|names| names.len()).sum::<usize>();
        let main = self.pins.held.iter().filter(|pin| count(pin) > 0).max_by_key(count);
        let main = main.map_or_else(|| self.home(), |pin| pin.key.node.id);
        let keyspace: Vec<_> =
            view.args().take(1).chain(view.args().skip(1).filter(|name| is_keyspace(name))).collect();
        if is_cluster && adds && keyspace.len() > 1 {
            self.pins.listening_on = self.handle.shared.lock().topology().masters();
        }
        if keyspace.len() > 1 || view.count() == 1 {
            for node in self.pins.listening_on.clone().into_iter().filter(|&node| node != main) {
                self.confirm(node, &OwnedRequest::of(&keyspace), channels).await?;
            }
        }
        let confirmations = self.confirm(main, request, channels).await?;
        if !self.pins.on(main).subscribed.iter().flatten().any(|name| is_keyspace(name)) {
            self.pins.listening_on.clear();
        }
        self.reply(confirmations)
    }

    /// Sends a request and gathers its confirmations: one for each name, or for each subscription that it ends.
    async fn confirm(&mut self, node: NodeId, request: &OwnedRequest, channels: Channels) -> Outcome<Vec<u8>> {
        self.pin_for(node, Command::new(request.view()).kind).await?;
        let named = request.view().count() - 1;
        let count = if named > 0 { named } else { self.pins.on(node).subscribed[channels as usize].len().max(1) };
        self.send(node, request.bytes());
        let mut confirmations = Vec::new();
        for index in 0..count {
            self.pins.on(node).owed += usize::from(index > 0);
            confirmations.extend_from_slice(&Fail::check(self.receive(node, Awaiting::Confirmation).await?)?);
        }
        self.engine().after(&Effect::message(), node, &[]);
        Ok(confirmations)
    }

    /// Takes one channel at a time to its shard, and reports the count over all shards.
    async fn change_shard_subscriptions(&mut self, request: &OwnedRequest, adds: bool) -> Outcome {
        const SHARD: usize = Channels::Shard as usize;
        let mut names: Vec<_> = request.view().args().skip(1).map(Bytes::copy_from_slice).collect();
        if names.is_empty() {
            names.extend(self.pins.held.iter().flat_map(|pin| &pin.subscribed[SHARD]).cloned());
        }
        if names.is_empty() {
            let confirmation = self.confirm(self.home(), request, Channels::Shard).await?;
            return self.reply(confirmation);
        }
        for name in names {
            let single = OwnedRequest::of(&[request.view().arg(0), &name]);
            let holder = self.pinned_nodes(|pin| pin.subscribed[SHARD].contains(&name)).pop().filter(|_| !adds);
            let mut redirects = self.redirects();
            let confirmation = loop {
                let node = holder.unwrap_or_else(|| self.engine().topology().owner(slot_of(&name)));
                match self.confirm(node, &single, Channels::Shard).await {
                    Err(Fail::Reply(error)) if matches!(self.redirect(node, &error), Some(Redirect::Moved(..))) => {
                        redirects.pause().await?;
                    }
                    outcome => break outcome?,
                }
            };
            let total: usize = self.pins.held.iter().map(|pin| pin.subscribed[SHARD].len()).sum();
            let count = resp::elements(&confirmation).last().map_or(0, <[u8]>::len);
            self.wire.output.tail().extend_from_slice(&confirmation[..confirmation.len() - count]);
            self.wire.output.tail().header(b':', total);
        }
        Ok(())
    }
}
