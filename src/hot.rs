//! The hottest and the biggest keys of live traffic, in bounded memory.
//! Reads are sampled at a rate that follows the load, so the work per second is bounded too.

mod big;
mod sampler;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::time::Duration;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

pub use self::big::BigKey;
use self::big::Sightings;
use self::sampler::Sampler;
use crate::clock::Time;

/// The size from which a request or a reply makes its key a big one.
pub const BIG: usize = 16 * 1024;
/// The most rows of either list.
pub const ROWS: usize = 256;
/// Longer key names are not listed.
const MAX_NAME: usize = 1024;
/// When this many keys are counted, the colder half makes room.
const COUNTERS: usize = 4 * ROWS;
/// Each period brings a new quota of samples.
const SHORTEST_PERIOD: Duration = Duration::from_millis(90);

/// A rate blends two fading averages, each given as its time constant in seconds and its share. The quick one makes
/// it current within a second, and the slow one keeps a burst in the list for long enough to be seen.
const AVERAGES: [(f64, f64); 2] = [(0.3, 0.97), (3.0, 0.03)];
/// A key is forgotten below this rate, which one read reaches after about seven seconds.
const COLD: f64 = 0.001;

#[derive(Clone, Debug, PartialEq)]
pub struct HotKey {
    pub identity: u32,
    pub key: Bytes,
    /// Reads a second.
    pub rate: f64,
    pub hit_ratio: f64,
}

struct Counter {
    hash: u64,
    identity: u32,
    key: Bytes,
    /// Each average's part of the rates, as of `at`.
    reads: [f64; 2],
    hits: [f64; 2],
    at: Time,
}

pub struct Hot {
    sampler: Sampler,
    counters: HashTable<Counter>,
    hasher: RandomState,
    big: Sightings,
    advanced: Time,
}

impl Hot {
    pub fn new(seed: u64) -> Self {
        let (counters, hasher, big, advanced) = Default::default();
        Self { sampler: Sampler::new(seed), counters, hasher, big, advanced }
    }

    /// Counts a read, and says whether to `record` it.
    #[inline]
    pub fn tick(&mut self) -> bool {
        self.sampler.tick()
    }

    /// Takes each key of the read that `tick` has just chosen.
    pub fn record(&mut self, identity: u32, key: &[u8], hit: bool, now: Time) {
        let reads = self.sampler.count();
        if key.len() > MAX_NAME {
            return;
        }
        if self.counters.len() == COUNTERS {
            self.drop_colder_half(now);
        }
        let hash = self.hasher.hash_one((identity, key));
        let fits = |counter: &Counter| counter.identity == identity && counter.key == key;
        let new =
            || Counter { hash, identity, key: Bytes::copy_from_slice(key), reads: [0.0; 2], hits: [0.0; 2], at: now };
        let counter = self.counters.entry(hash, fits, |counter| counter.hash).or_insert_with(new).into_mut();
        counter.add(reads, hit, now);
    }

    /// To be called every 100 ms, or more often.
    pub fn advance(&mut self, now: Time) {
        if now.since(self.advanced) < SHORTEST_PERIOD {
            return;
        }
        self.advanced = now;
        self.sampler.next_period();
        self.counters.retain(|counter| counter.rates(now).0 >= COLD);
        self.big.expire(now);
    }

    /// Hottest first.
    pub fn hottest(&self, now: Time) -> Vec<HotKey> {
        let mut rated: Vec<_> = self.counters.iter().map(|counter| (counter.rates(now), counter)).collect();
        rated.retain(|&((rate, _), _)| rate >= COLD);
        rated.sort_unstable_by(|((a, _), _), ((b, _), _)| b.total_cmp(a));
        let row = |((rate, hits), counter): ((f64, f64), &Counter)| HotKey {
            identity: counter.identity,
            key: counter.key.clone(),
            rate,
            hit_ratio: hits / rate,
        };
        rated.into_iter().take(ROWS).map(row).collect()
    }

    /// Takes a request or a reply of at least `BIG` bytes.
    pub fn record_size(&mut self, identity: u32, key: &[u8], size: usize, now: Time) {
        if key.len() <= MAX_NAME {
            self.big.record(identity, key, size, now);
        }
    }

    /// The key was deleted or replaced.
    #[inline]
    pub fn forget_size(&mut self, key: &[u8]) {
        self.big.forget(key);
    }

    /// Biggest first.
    pub fn biggest(&self) -> Vec<BigKey> {
        self.big.list()
    }

    /// Must be called before an identity's number goes to another, who would otherwise see its key names.
    pub fn forget_identity(&mut self, identity: u32) {
        self.counters.retain(|counter| counter.identity != identity);
        self.big.forget_identity(identity);
    }

    #[cold]
    fn drop_colder_half(&mut self, now: Time) {
        let mut rated: Vec<_> = self.counters.drain().map(|counter| (counter.rates(now).0, counter)).collect();
        rated.select_nth_unstable_by(COUNTERS / 2, |(a, _), (b, _)| b.total_cmp(a));
        for (_, counter) in rated.into_iter().take(COUNTERS / 2) {
            self.counters.insert_unique(counter.hash, counter, |counter| counter.hash);
        }
    }
}

impl Counter {
    /// What is left of each average by `now`.
    fn fading(&self, now: Time) -> [f64; 2] {
        let elapsed = now.since(self.at).as_secs_f64();
        AVERAGES.map(|(seconds, _)| (-elapsed / seconds).exp())
    }

    fn add(&mut self, reads: f64, hit: bool, now: Time) {
        for (index, left) in self.fading(now).into_iter().enumerate() {
            let (seconds, share) = AVERAGES[index];
            let step = reads * share / seconds;
            self.reads[index] = self.reads[index] * left + step;
            self.hits[index] = self.hits[index] * left + if hit { step } else { 0.0 };
        }
        self.at = self.at.max(now);
    }

    /// Reads and hits a second.
    fn rates(&self, now: Time) -> (f64, f64) {
        let left = self.fading(now);
        let sum = |parts: [f64; 2]| parts[0] * left[0] + parts[1] * left[1];
        (sum(self.reads), sum(self.hits))
    }
}
