//! Estimates the hit ratio at other sizes, by running a miniature cache of each size on a sample of the reads.
//!
//! The sample is chosen by hash, so it has every repeat of the reads in it. Whether it happens to have the very
//! hottest ones would swing its hit ratio, but hardly its misses. So a miniature only says how many more or fewer
//! misses it has than the one of the real size, and the real cache supplies the rest.

mod miniature;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::miniature::Miniature;
use super::groups::Groups;
use super::{Entry, KeyHash, Usage};
use crate::clock::Time;
use crate::config;

/// The sizes, as multiples of `max_memory`.
const SIZES: [f64; 5] = [0.25, 0.5, 1.0, 2.0, 4.0];
const REAL_SIZE: usize = 2;
/// The sample is as sparse as leaves at least this many entries in the miniature of the real size.
const ENTRIES: f64 = 1024.0;
/// The time in which a read's say in the curve falls to 1/e.
const MEMORY: Duration = Duration::from_secs(60);
const TIDY_EVERY: Duration = Duration::from_millis(500);

pub struct Capacity {
    config: config::Cache,
    /// One read in `1 << shift` is sampled.
    shift: u32,
    /// Empty while the local tier is off.
    miniatures: Vec<Miniature>,
    known: foldhash::HashMap<u64, Known>,
    groups: Groups,
    /// The weight that is assumed for a reply that the real cache has not shown.
    mean_weight: u64,
    /// What the latest miss would have paid for a fill.
    cost: usize,
    /// The real cache's counts since the latest tidying, and its hits that the miniatures' budgets are still owed.
    hits: u64,
    misses: u64,
    credited_hits: u64,
    /// The real cache's counts before that, fading.
    past_hits: f64,
    past_misses: f64,
    now: Time,
    tidied: Time,
}

/// What the real cache has shown of a sampled read. It is kept while some miniature holds the read.
struct Known {
    keys: Box<[KeyHash]>,
    weight: u64,
    /// When the key expires in Redis.
    expires: Time,
}

impl Capacity {
    pub(super) fn new(config: &config::Cache) -> Self {
        Self::with_mean_weight(config, 512)
    }

    fn with_mean_weight(config: &config::Cache, mean_weight: u64) -> Self {
        let shift = ideal_shift(config, mean_weight) as u32;
        let sizes = SIZES.iter().filter(|_| config.max_memory > 0);
        Self {
            config: config.clone(),
            shift,
            miniatures: sizes.map(|&size| Miniature::new(config, size, shift)).collect(),
            known: Default::default(),
            groups: Groups::default(),
            mean_weight,
            cost: 2,
            hits: 0,
            misses: 0,
            credited_hits: 0,
            past_hits: 0.0,
            past_misses: 0.0,
            now: Time::ZERO,
            tidied: Time::ZERO,
        }
    }

    /// Each multiple of `max_memory`, and its hit ratio over about the last minute if there were reads.
    pub fn curve(&self) -> [(f64, Option<f64>); 5] {
        let misses = self.past_misses + self.misses as f64;
        let reads = self.past_hits + self.hits as f64 + misses;
        let sampled = |index: usize| Some(self.miniatures.get(index)?.misses * (1u64 << self.shift) as f64);
        let ratio = |index: usize| {
            let (at_size, at_real_size) = (sampled(index)?, sampled(REAL_SIZE)?);
            // A small error means a sample with a few keys too many or too few, and shrinks along with the misses.
            // A large one means a hot key that keeps changing, and is the same at every size.
            let error = at_real_size - misses;
            let shrinking = error.clamp(-misses / 5.0, misses / 5.0);
            let saved = (1.0 - at_size / at_real_size).max(0.0);
            let estimate = at_size - (error - shrinking * saved);
            (reads >= 1.0).then(|| (1.0 - estimate / reads).clamp(0.0, 1.0))
        };
        std::array::from_fn(|index| (SIZES[index], ratio(index)))
    }

    /// Mixes the hash first, since the tables and the admission filter use its bits as they are.
    #[inline]
    fn samples(&self, hash: u64) -> bool {
        hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) <= u64::MAX >> self.shift
    }

    #[inline]
    pub(super) fn hit(&mut self, entry: &Entry) {
        self.hits += 1;
        if self.samples(entry.hash) {
            self.replay(entry.hash, Real::Hit(entry));
        }
    }

    #[inline]
    pub(super) fn miss(&mut self, hash: u64, cost: usize, is_admitted: bool, now: Time) {
        self.misses += 1;
        if self.samples(hash) {
            (self.cost, self.now) = (cost, now);
            self.replay(hash, if is_admitted { Real::Fetch } else { Real::Pass });
        }
    }

    #[inline]
    pub(super) fn fill(&mut self, entry: &Entry) {
        if self.samples(entry.hash) {
            let (weight, expires) = self.learn(entry);
            for miniature in &mut self.miniatures {
                miniature.fill(entry.hash, weight, expires, self.now);
            }
        }
    }

    /// A fetch brought nothing that could be stored.
    #[inline]
    pub(super) fn fail(&mut self, hash: u64) {
        if self.samples(hash) {
            self.remove(hash);
        }
    }

    #[inline]
    pub(super) fn invalidate(&mut self, key: KeyHash) {
        self.groups.members(key).into_iter().for_each(|hash| self.remove(hash));
    }

    /// Lets time pass. Starts over if the entries' sizes call for another sample.
    pub(super) fn advance(&mut self, usage: Usage, now: Time) {
        self.now = now;
        let elapsed = now.since(self.tidied);
        if elapsed < TIDY_EVERY {
            return;
        }
        if usage.entries >= 16 {
            self.mean_weight = usage.bytes / usage.entries;
        }
        if !(-0.4..1.4).contains(&(ideal_shift(&self.config, self.mean_weight) - f64::from(self.shift))) {
            *self = Self { now, ..Self::with_mean_weight(&self.config, self.mean_weight) };
        }
        let left = (-elapsed.div_duration_f64(MEMORY)).exp();
        self.credit_hits();
        self.past_hits = (self.past_hits + self.hits as f64) * left;
        self.past_misses = (self.past_misses + self.misses as f64) * left;
        (self.hits, self.misses, self.credited_hits, self.tidied) = (0, 0, 0, now);
        for miniature in &mut self.miniatures {
            miniature.misses *= left;
            miniature.sweep(now);
        }
        let is_held = |hash| self.miniatures.iter().any(|miniature| miniature.holds(hash));
        for (hash, known) in self.known.extract_if(|&hash, _| !is_held(hash)) {
            known.keys.iter().for_each(|&key| self.groups.remove(key, hash));
        }
    }

    #[cold]
    fn replay(&mut self, hash: u64, real: Real) {
        self.credit_hits();
        for index in 0..self.miniatures.len() {
            let is_real_hit = matches!(real, Real::Hit(_));
            if !self.miniatures[index].read(hash, is_real_hit, self.cost, self.now) {
                continue;
            }
            let (weight, expires) = match real {
                Real::Hit(entry) if entry.weight() > 0 => self.learn(entry),
                Real::Hit(_) | Real::Fetch => continue,
                Real::Pass => self.known.get(&hash).map_or((self.mean_weight, Time::NEVER), |known| {
                    (known.weight, if known.expires > self.now { known.expires } else { Time::NEVER })
                }),
            };
            self.miniatures[index].fill(hash, weight, expires, self.now);
        }
    }

    /// Hits pay for fills, and most hits are on reads too few to be sampled fairly. So each miniature gets its share
    /// of the real cache's hits, and corrects that where it differs.
    fn credit_hits(&mut self) {
        let share = (self.hits - self.credited_hits) >> self.shift;
        self.credited_hits += share << self.shift;
        self.miniatures.iter_mut().for_each(|miniature| miniature.admission.reward(share));
    }

    fn learn(&mut self, entry: &Entry) -> (u64, Time) {
        let known = self.known.entry(entry.hash).or_insert_with(|| {
            entry.keys().for_each(|key| self.groups.add(key, entry.hash));
            Known { keys: entry.keys().collect(), weight: 0, expires: Time::NEVER }
        });
        // An entry that is small in the real cache must not be too big for a miniature.
        known.weight = entry.weight().min(32 * self.mean_weight);
        known.expires = if entry.renewable { Time::NEVER } else { entry.deadline };
        (known.weight, known.expires)
    }

    fn remove(&mut self, hash: u64) {
        self.miniatures.iter_mut().for_each(|miniature| miniature.remove(hash, self.now));
    }
}

/// What the real cache did with a read.
#[derive(Clone, Copy)]
enum Real<'a> {
    Hit(&'a Entry),
    /// It missed and began a fill, which will show the reply's weight.
    Fetch,
    Pass,
}

fn ideal_shift(config: &config::Cache, mean_weight: u64) -> f64 {
    (config.max_memory as f64 / mean_weight as f64 / ENTRIES).log2().max(0.0)
}
