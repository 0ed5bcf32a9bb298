//! `coherence = "pubsub"`: invalidations over a channel, for servers that track no keys.
//! A message is a key's name, and an empty one stands for every key. Links cache only while the channel is heard.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use crate::command::Command;
use crate::config::Coherence;
use crate::engine::link::LinkId;
use crate::engine::queue::OpRef;
use crate::engine::split::requests;
use crate::engine::{Effect, Engine, OWN_PREFIX, Shared};
use crate::resp::{self, Encode, Protocol};
use crate::upstream::Target;

const RETRY: Duration = Duration::from_millis(200);

impl Engine {
    #[inline]
    pub(in crate::engine) fn announces(&self) -> bool {
        self.config.cache.coherence == Coherence::Pubsub
    }

    /// The keys of a write that other sidecars may have cached.
    pub(in crate::engine) fn names_to_announce(&self, command: Command) -> Vec<Bytes> {
        let is_cached =
            |key: &&[u8]| !key.starts_with(OWN_PREFIX) && self.rules.find(key).is_none_or(|rule| rule.cache);
        command.keys().filter(is_cached).map(Bytes::copy_from_slice).collect()
    }

    /// Follows the write, so that whoever hears of it and reads again gets the new value.
    pub(in crate::engine) fn announce(&mut self, effect: &Effect) {
        let (config, everything) = (self.config.clone(), [Bytes::new()]);
        for name in if effect.flushes() { &everything[..] } else { &effect.announced } {
            self.add_errand(self.own_login(), &[b"PUBLISH", config.cache.channel.as_bytes(), name], Duration::ZERO);
        }
    }

    pub(in crate::engine) fn announce_written(&mut self, op: OpRef) {
        for request in requests(self.queues[op.queue as usize].request(op.number)) {
            self.announce(&self.effect(Command::new(request.view())));
        }
    }

    /// Takes the place of asking a link to track.
    pub(in crate::engine) fn follow_channel(&mut self, link: LinkId) {
        self.links[link].uncached = (!self.guards.is_subscribed).then_some("not_subscribed");
    }

    /// Returns whether that is a change.
    fn set_subscribed(&mut self, is_subscribed: bool) -> bool {
        let has_changed = std::mem::replace(&mut self.guards.is_subscribed, is_subscribed) != is_subscribed;
        for link in self.links_where(|_| has_changed) {
            self.keep_stale(link);
            self.cache.flush_link(link as u32);
            self.follow_channel(link);
        }
        has_changed
    }

    fn heard(&mut self, name: &[u8]) {
        self.metrics.guards.announcements.with_label_values(&["heard"]).inc();
        if name.is_empty() { self.purge() } else { self.invalidate(self.cache.key(name), None) }
    }

    /// In a Cluster every node hears every message, so the attempts go round the masters.
    fn channel_target(&self, attempt: usize) -> Option<Target> {
        let masters = self.topology.masters();
        self.target(*masters.get(attempt % masters.len().max(1))?, &self.own_login())
    }
}

/// Runs for as long as the sidecar does, if it announces.
pub(in crate::engine) async fn listen(shared: &Shared) {
    if !shared.lock().announces() {
        return;
    }
    let (mut known, mut attempt) = (String::new(), fastrand::usize(..1024));
    loop {
        let target = shared.lock().channel_target(attempt).filter(|target| !target.endpoints.is_empty());
        if let Some(target) = target {
            let Err(error) = subscribe(shared, &target).await;
            let was_subscribed = shared.lock().set_subscribed(false);
            shared.metrics.flushes.inc_by(was_subscribed.into());
            if std::mem::replace(&mut known, error.to_string()) != known || was_subscribed {
                warn!(%error, "nothing is cached without the subscription to cache.channel");
            }
        }
        attempt += 1;
        sleep(RETRY).await;
    }
}

async fn subscribe(shared: &Shared, target: &Target) -> io::Result<!> {
    let config = shared.lock().config.clone();
    let connection = shared.dialer.pinned(target, Protocol::Resp2).await;
    let mut connection = connection.map_err(|error| io::Error::other(error.to_string()))?;
    let reply = shared.dialer.in_time(connection.call(&[b"SUBSCRIBE", config.cache.channel.as_bytes()])).await?;
    if resp::is_error(&reply) {
        return Err(io::Error::other(resp::text(&reply).escape_ascii().to_string()));
    }
    shared.lock().set_subscribed(true);
    info!(channel = config.cache.channel, "subscribed to invalidations");
    let (mut deadline, mut is_owed) = (Instant::now(), false);
    loop {
        if let Ok(frame) = timeout_at(deadline, connection.receive()).await {
            let frame = frame?;
            match resp::elements(&frame).map(resp::text).collect::<Vec<_>>()[..] {
                [b"message", _, name] => shared.lock().heard(name),
                _ => is_owed = false,
            }
            if Instant::now() < deadline {
                continue;
            }
        }
        let (is_current, period) = {
            let engine = shared.lock();
            (engine.topology.is_current(target.node), engine.config.cache.max_staleness)
        };
        if is_owed || !is_current {
            return Err(io::Error::other("the node is silent, or is no longer part of the upstream"));
        }
        connection.output.tail().command(&[b"PING"]);
        shared.dialer.in_time(std::future::poll_fn(|cx| connection.poll_write(cx))).await?;
        (deadline, is_owed) = (Instant::now() + period, true);
    }
}
