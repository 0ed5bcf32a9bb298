//! Whether a link has heard of every write that a read must see, and waiting until it has.
//! A reply proves that Redis had delivered every invalidation older than its request.

use super::Engine;
use super::link::{Expect, Link, LinkId};
use super::queue::{OpRef, State};
use crate::clock::Time;
use crate::config::Consistency;

/// The time of the latest reply of some kind. A link need not prove itself against its own, which are in order.
#[derive(Clone, Copy, Default)]
pub(super) struct Floor {
    latest: Time,
    /// `None` for a pinned connection.
    by: Option<LinkId>,
    /// The latest on any other connection than `by`.
    other: Time,
}

impl Floor {
    #[inline]
    pub fn raise(&mut self, now: Time, by: Option<LinkId>) {
        if self.by != by {
            (self.other, self.by) = (self.latest, by);
        }
        self.latest = now;
    }

    #[inline]
    fn of(&self, link: LinkId) -> Time {
        if self.by == Some(link) { self.other } else { self.latest }
    }
}

/// A read that is looked up again once its link has proved `need` and answered the request before `after`.
pub(super) struct Waiter {
    op: OpRef,
    need: Time,
    after: u64,
}

impl Engine {
    /// How recent a link's proof must be for a read that arrived at `arrival`.
    #[inline]
    pub(super) fn need(&self, id: LinkId, link: &Link, consistency: Consistency, arrival: Time) -> Time {
        let bounded = self.oldest_proof.max(self.write_floors[usize::from(link.node.id)].of(id));
        match consistency {
            Consistency::Strict => arrival,
            Consistency::Coordinated => arrival.min(bounded.max(self.floor.of(id))),
            Consistency::Bounded => arrival.min(bounded),
        }
    }

    pub(super) fn await_proof(&mut self, op: OpRef, link: LinkId, need: Time, after: u64) {
        self.queues[op.queue as usize].set_state(op.number, State::Tentative);
        self.links[link].waiters.push_back(Waiter { op, need, after });
        self.counts.proof_waits.inc();
        self.seek_proof(link, need);
    }

    /// Sends a PING, unless a request in flight will do.
    pub(super) fn seek_proof(&mut self, id: LinkId, need: Time) {
        let link = &self.links[id];
        if link.synced_at < need && !link.pipeline.will_prove(need) {
            self.cache.admission.spend(1);
            self.request(id, &[b"PING"], Expect::Proof);
        }
    }

    pub(super) fn serve_waiters(&mut self, id: LinkId) {
        while let Some(link) = self.links.get_mut(id)
            && let Some(&Waiter { op, need, after }) = link.waiters.front()
        {
            if link.synced_at < need || link.pipeline.answered() < after {
                return self.seek_proof(id, need);
            }
            link.waiters.pop_front();
            self.read_again(op, need);
        }
    }

    /// Sends the waiting reads to Redis, since no proof will come.
    pub(super) fn dismiss_waiters(&mut self, id: LinkId) {
        for waiter in std::mem::take(&mut self.links[id].waiters) {
            self.bounce(waiter.op, None);
        }
    }
}
