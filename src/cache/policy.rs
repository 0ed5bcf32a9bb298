//! moka, as the judge of which entries fit in the budget. It holds each entry's hash and weight.
//! Only the engine's lock holder calls it, so its inserts never have to sleep for another thread.

use std::sync::Arc;

use foldhash::quality::RandomState;
use moka::notification::RemovalCause;
use parking_lot::Mutex;

use super::admission::misses_needed;

pub struct Policy {
    moka: moka::sync::Cache<u64, u32, RandomState>,
    evicted: Arc<Mutex<Vec<u64>>>,
    /// The usage above which moka may soon have to choose.
    nearly_full: u64,
}

impl Policy {
    pub fn new(max_memory: u64) -> Self {
        let evicted = Arc::<Mutex<Vec<u64>>>::default();
        let sink = evicted.clone();
        let moka = moka::sync::Cache::builder()
            .max_capacity(max_memory)
            .weigher(|_, weight| *weight)
            .eviction_listener(move |hash, _, cause| {
                if cause == RemovalCause::Size {
                    sink.lock().push(*hash);
                }
            })
            .build_with_hasher(RandomState::default());
        Self { moka, evicted, nearly_full: max_memory - max_memory / 8 }
    }

    pub fn insert(&self, hash: u64, weight: u64) {
        // moka counts only lookups towards a newcomer's popularity.
        self.touch(hash);
        self.moka.insert(hash, weight.try_into().unwrap_or(u32::MAX));
    }

    /// Counts the earlier misses by which a newcomer earned its fill.
    pub fn introduce(&self, hash: u64, strikes: u8, usage: u64) {
        if usage > self.nearly_full {
            (1..misses_needed(strikes).min(8)).for_each(|_| self.touch(hash));
        }
    }

    /// Counts a hit. moka's view of popularity matters only once it has to choose, and its counters saturate early.
    #[inline]
    pub fn hit(&self, hash: u64, hits: &mut u8, usage: u64) {
        *hits = hits.checked_add(1).unwrap_or(32);
        if usage > self.nearly_full && (*hits <= 8 || hits.is_multiple_of(16)) {
            self.touch(hash);
        }
    }

    fn touch(&self, hash: u64) {
        self.moka.get(&hash);
    }

    pub fn remove(&self, hash: u64) {
        self.moka.invalidate(&hash);
    }

    pub fn settle(&self) {
        self.moka.run_pending_tasks();
    }

    /// What moka has pushed out or turned away since the last call.
    pub fn evicted(&self) -> Vec<u64> {
        std::mem::take(&mut self.evicted.lock())
    }
}
