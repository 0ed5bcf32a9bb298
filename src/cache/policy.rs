//! moka, as the judge of which entries fit in the budget. It holds each entry's hash and weight.
//! Only the engine's lock holder calls it, so its inserts never have to sleep for another thread.

use std::sync::Arc;

use foldhash::quality::RandomState;
use moka::notification::RemovalCause;
use parking_lot::Mutex;

use super::admission::misses_needed;

const HEARD_HITS: u8 = 8;

/// A period in the high four bits, and in the low four the hits of an entry that moka has heard of in it.
#[derive(Clone, Copy, Default)]
pub struct Heard(u8);

pub struct Policy {
    moka: moka::sync::Cache<u64, u32, RandomState>,
    evicted: Arc<Mutex<Vec<u64>>>,
    /// The usage above which moka may soon have to choose.
    nearly_full: u64,
    /// A period ends once about a cacheful has been inserted.
    period: u8,
    inserted: u64,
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
        Self { moka, evicted, nearly_full: max_memory - max_memory / 8, period: 0, inserted: 0 }
    }

    pub fn insert(&mut self, hash: u64, weight: u64) {
        self.inserted += weight;
        if self.inserted > self.nearly_full {
            (self.period, self.inserted) = (self.period.wrapping_add(1), 0);
        }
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
    /// So it hears of an entry's first few hits in each period.
    #[inline]
    pub fn hit(&self, hash: u64, hits: &mut u8, heard: &mut Heard, usage: u64) {
        *hits = hits.saturating_add(1);
        if usage > self.nearly_full {
            let first = self.period << 4;
            let count = heard.0.wrapping_sub(first);
            if count != HEARD_HITS {
                heard.0 = first + if count < HEARD_HITS { count + 1 } else { 1 };
                self.touch(hash);
            }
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
