use std::hash::BuildHasher;

use bytesize::MIB;
use fastrand::Rng;
use foldhash::quality::FixedState;

use super::*;
use crate::cache::{Cache, Origin, Read, renewal_window};
use crate::config::Consistency;

const SEED: u64 = 1;
const MAX_AGE: Duration = Duration::from_secs(30);
const ORIGIN: Origin = Origin { link: 0, slot: 0, consistency: Consistency::Coordinated };

#[derive(Clone, Copy)]
enum Step {
    Read(u64),
    Write(u64),
}

struct Run {
    cache: Cache,
    now: Time,
    /// Fading as in the curve.
    hits: f64,
    reads: f64,
}

impl Run {
    /// Plays a trace on a real cache as the engine would, over one minute.
    fn new(max_memory: u64, trace: &[Step], reply_size: fn(u64) -> usize) -> Self {
        let cache = Cache::new(&config::Cache { max_memory, max_age: MAX_AGE, ..Default::default() });
        let (mut run, reply) = (Self { cache, now: Time(1 << 40), hits: 0.0, reads: 0.0 }, vec![0; 1 << 20]);
        for steps in trace.chunks(trace.len() / 120) {
            for &step in steps {
                match step {
                    Step::Read(key) => run.read(key, &reply[..reply_size(key)]),
                    Step::Write(key) => _ = run.cache.invalidate(KeyHash(hash(key)), run.now, |_| false),
                }
            }
            run.now = run.now + TIDY_EVERY;
            while run.cache.sweep(run.now) {}
            let left = (-TIDY_EVERY.div_duration_f64(MEMORY)).exp();
            (run.hits, run.reads) = (run.hits * left, run.reads * left);
        }
        run
    }

    fn read(&mut self, key: u64, reply: &[u8]) {
        let (read, now) = (Read { hash: hash(key), scope: 0, args: &key.to_le_bytes() }, self.now);
        self.reads += 1.0;
        if let Some((place, _)) = self.cache.find(read).filter(|(_, entry)| entry.deadline > now) {
            self.hits += 1.0;
            let entry = self.cache.hit(place);
            let is_due = entry.deadline < now + renewal_window(MAX_AGE) && entry.is_worth_renewing();
            if !is_due || !self.cache.admission.afford(3) {
                return;
            }
            self.cache.begin_again(read.hash, 0);
        } else {
            self.cache.admission.earn();
            if !self.cache.admit(read, 2, now) {
                return;
            }
            self.cache.begin(read, &[KeyHash(read.hash)], ORIGIN, 0);
        }
        self.cache.fill(read.hash, 0, Some(reply), Time::NEVER, now + MAX_AGE, now);
    }
}

fn hash(key: u64) -> u64 {
    FixedState::with_seed(SEED).hash_one(key)
}

/// Key `n` of `keys` is drawn about in proportion to `n` to the power of `-skew`.
fn zipf(random: &mut Rng, keys: u64, skew: f64) -> u64 {
    let power = 1.0 - skew;
    (1.0 + random.f64() * ((keys as f64).powf(power) - 1.0)).powf(1.0 / power) as u64
}

/// Compares the curve of one cache with real caches of its five sizes, whose hit ratios must differ widely.
fn assert_predicts(max_memory: u64, reply_size: fn(u64) -> usize, mut step: impl FnMut(&mut Rng, u64) -> Step) {
    let mut random = Rng::with_seed(SEED);
    let trace: Vec<_> = (0..72_000).map(|n| step(&mut random, n)).collect();
    let runs = SIZES.map(|size| Run::new((max_memory as f64 * size) as u64, &trace, reply_size));
    let (real, capacity) = (runs.each_ref().map(|run| run.hits / run.reads), &runs[REAL_SIZE].cache.capacity);
    let predicted = capacity.curve().map(|(_, ratio)| ratio.unwrap());
    assert!(capacity.shift > 0 && real[4] - real[0] > 0.15, "too easy: {real:.3?}, shift {}", capacity.shift);
    assert!(real.iter().zip(predicted).all(|(a, b)| (a - b).abs() < 0.05), "{predicted:.3?} for {real:.3?}");
}

#[test]
fn the_curve_is_within_five_points_on_a_zipf_trace() {
    assert_predicts(MIB + MIB / 8, |_| 100, |random, _| Step::Read(zipf(random, 20_000, 0.99)));
}

#[test]
fn the_curve_is_within_five_points_beside_a_repeated_scan_and_an_endless_one() {
    assert_predicts(
        MIB + MIB / 8,
        |_| 100,
        |random, n| match n % 3 {
            0 => Step::Read(zipf(random, 2_000, 0.9)),
            1 => Step::Read((1 << 40) + n / 3 % 3_000),
            _ => Step::Read((2 << 40) + n),
        },
    );
}

#[test]
fn the_curve_is_within_five_points_with_writes_and_mixed_sizes() {
    assert_predicts(
        2 * MIB,
        |key| 10 << (key % 8),
        |random, n| {
            let key = zipf(random, 10_000, 0.8);
            if n.is_multiple_of(20) { Step::Write(key) } else { Step::Read(key) }
        },
    );
}

#[test]
fn there_is_no_curve_without_reads_or_without_a_local_tier() {
    assert!(Capacity::new(&config::Cache::default()).curve().iter().all(|(_, ratio)| ratio.is_none()));
    let run = Run::new(0, &[Step::Read(1); 120], |_| 100);
    assert!(run.cache.capacity.curve().iter().all(|(_, ratio)| ratio.is_none()));
}

#[test]
fn the_sample_follows_the_size_of_entries_and_is_freed_once_they_expire() {
    let trace: Vec<_> = (0..1200).map(|n| Step::Read(n % 100)).collect();
    assert_eq!(Run::new(64 * MIB, &trace, |_| 50).cache.capacity.shift, 7);
    let Run { mut cache, now, .. } = Run::new(64 * MIB, &trace, |_| 100_000);
    assert_eq!((cache.capacity.shift, cache.capacity.known.len()), (0, 100));
    cache.sweep(now + MEMORY);
    assert!(cache.capacity.known.is_empty());
}
