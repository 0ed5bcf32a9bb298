//! What the engine does by the clock: heartbeats, timeouts, sweeping, and asking for the topology.

use std::task::Waker;
use std::time::Duration;

use tracing::warn;

use super::link::{Expect, Link, LinkId};
use super::{Engine, copies};
use crate::cache::renewal_window;
use crate::clock::Time;
use crate::upstream::DialError;

const SECOND: Duration = Duration::from_secs(1);
/// A link keeps its proof fresh for this long after a hit.
const HEARTBEAT_DEMAND: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Upkeep {
    pub waker: Option<Waker>,
    pub renewal_window: Duration,
    /// A node failed or redirected, so the slots are asked for at the next tick.
    pub doubts_topology: bool,
    pub witness: usize,
    pub replica_choice: usize,
    /// Why no master is known yet.
    pub sentinel_error: Option<DialError>,
    next_second: Time,
    seconds: u64,
}

impl Upkeep {
    pub fn new(replica_choice: usize) -> Self {
        Self { replica_choice, ..Self::default() }
    }
}

impl Engine {
    pub(super) fn tick_period(&self) -> Duration {
        (self.config.cache.max_staleness / 5).clamp(Duration::from_millis(10), Duration::from_millis(100))
    }

    pub(super) fn links_where(&self, applies: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.links.iter().filter(|(_, link)| applies(link)).map(|(id, _)| id).collect()
    }

    pub(super) fn tick(&mut self) {
        self.upkeep.renewal_window = renewal_window(self.config.cache.max_age);
        self.hot.advance(self.now);
        self.review_copies();
        self.links_where(|_| true).into_iter().for_each(|id| self.tend(id));
        self.review_breakers();
        if std::mem::take(&mut self.upkeep.doubts_topology) && self.topology.is_cluster() {
            self.poll_slots();
        }
        if self.now >= self.upkeep.next_second {
            (self.upkeep.next_second, self.upkeep.seconds) =
                (self.now + SECOND - self.tick_period() / 2, self.upkeep.seconds + 1);
            self.each_second();
        }
    }

    fn tend(&mut self, id: LinkId) {
        let (period, half_stale) = (self.tick_period(), self.now - self.config.cache.max_staleness / 2);
        let link = &mut self.links[id];
        // Silence is counted in ticks, so that a pause of this process is not held against the server.
        link.silence = if link.pipeline.owes_replies() { link.silence + 1 } else { 0 };
        let silence = period * link.silence.saturating_sub(1);
        let is_gone = !self.topology.is_current(link.node);
        if link.retired && (!link.is_up() || !link.pipeline.will_prove(Time::ZERO) || (is_gone && silence >= SECOND)) {
            self.close_link(id);
        } else if silence >= self.config.upstream.timeout {
            warn!(node = link.endpoint.as_ref().map(ToString::to_string), "no reply within upstream.timeout");
            self.metrics.upstream_errors.with_label_values(&["timeout"]).inc();
            self.wakers.extend(link.waker.take());
            self.link_lost(id);
        } else if self.copies.enabled && link.silence == copies::MAX_SILENCE {
            self.recall_copy_reads(id);
        } else if link.is_up() && link.hit_at + HEARTBEAT_DEMAND > self.now && !link.pipeline.owes_replies() {
            self.seek_proof(id, half_stale);
        }
    }

    fn each_second(&mut self) {
        self.expire_identities();
        self.sweep_guards();
        self.forget_old_writes();
        if self.topology.is_cluster() {
            self.poll_nodes();
        }
        self.queues.iter_mut().for_each(|(_, queue)| queue.trim());
        for (_, link) in &mut self.links {
            link.pipeline.trim();
            link.quickest = link.quickest.saturating_add(link.quickest / 4);
        }
        if self.upkeep.seconds.is_multiple_of(10) {
            // Rights can be granted and a busy server can recover.
            for id in self.links_where(|link| link.is_up() && link.uncached.is_some_and(|why| why != "old_server")) {
                self.ask_to_track(id);
            }
            // An idle link would not notice a dead peer, and a server's `timeout` would close it.
            for id in self.links_where(|link| link.is_up() && link.synced_at + 30 * SECOND < self.now) {
                self.request(id, &[b"PING"], Expect::Proof);
            }
        }
    }
}
