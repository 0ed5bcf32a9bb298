//! Waiting for a key to change, by the same invalidations that keep entries right.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;

use crate::cache::KeyHash;
use crate::clock::Time;
use crate::engine::link::Expect;
use crate::engine::{Engine, QueueId};
use crate::upstream::slot_of;

/// Where Redis tracks nothing, a waiter can only look again.
const UNTRACKED_PAUSE: Duration = Duration::from_millis(50);

/// At most one for each key that a client waits for, or whose lease is known to be held.
#[derive(Default)]
pub(in crate::engine) struct Watches(HashMap<u64, Watched>);

#[derive(Default)]
struct Watched {
    /// Dropping it wakes the waiters.
    bell: watch::Sender<()>,
    busy_until: Time,
}

/// Ends at the first change to some keys after it was made. It may also end for no reason.
pub struct Watch {
    bells: Vec<watch::Receiver<()>>,
    is_tracked: bool,
}

impl Watch {
    pub async fn changed(&mut self, patience: Duration) {
        let patience = if self.is_tracked { patience } else { patience.min(UNTRACKED_PAUSE) };
        let bells = futures_util::future::select_all(self.bells.iter_mut().map(|bell| Box::pin(bell.changed())));
        _ = tokio::time::timeout(patience, bells).await;
    }

    fn has_ended(&self) -> bool {
        self.bells.iter().any(|bell| bell.has_changed().is_err())
    }
}

impl Watches {
    #[inline]
    pub fn ring(&mut self, key: KeyHash) {
        if !self.0.is_empty() {
            self.0.remove(&key.0);
        }
    }

    /// For when changes may have gone unannounced.
    pub fn ring_all(&mut self) {
        self.0.clear();
    }

    pub(super) fn busy_until(&self, key: KeyHash) -> Time {
        self.0.get(&key.0).map_or(Time::ZERO, |watched| watched.busy_until)
    }

    pub(super) fn sweep(&mut self, now: Time) {
        self.0.retain(|_, watched| watched.busy_until > now || !watched.bell.is_closed());
        self.0.shrink_to(2 * self.0.len());
    }
}

impl Engine {
    /// Watches keys of one slot. Whatever the handle asks about them next is answered after tracking has begun.
    pub fn watch(&mut self, id: QueueId, keys: &[&[u8]]) -> Watch {
        let link = self.link_to(self.queues[id].identity, self.owner(id, slot_of(keys[0])));
        let is_tracked = self.links[link].is_up() && self.links[link].uncached.is_none() && !self.announces();
        if is_tracked {
            self.request(link, &[b"CLIENT", b"CACHING", b"YES"], Expect::Nothing);
            self.request(link, &[&[&b"EXISTS"[..]], keys].concat(), Expect::Nothing);
        }
        let bell = |key: &&[u8]| self.guards.watches.0.entry(self.cache.key(key).0).or_default().bell.subscribe();
        Watch { bells: keys.iter().map(bell).collect(), is_tracked }
    }

    /// Lets a key's old value hit while someone else rebuilds it, unless the key has changed since `watch` began.
    pub(in crate::engine) fn note_rebuild(&mut self, key: &[u8], watch: &Watch, left: Duration) {
        if let Some(watched) = self.guards.watches.0.get_mut(&self.cache.key(key).0).filter(|_| !watch.has_ended()) {
            watched.busy_until = self.now + left;
        }
    }
}
