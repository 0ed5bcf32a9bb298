use super::*;

const PERIOD: Duration = Duration::from_millis(100);

struct Traffic {
    hot: Hot,
    now: Time,
    reads: u64,
}

impl Traffic {
    fn new() -> Self {
        Self { hot: Hot::new(7), now: Time(1 << 40), reads: 0 }
    }

    /// Runs periods of `reads` each, and returns how many were sampled. A read without a name is of a unique key.
    /// Three in four hit.
    fn run(&mut self, periods: u32, reads: u32, name: impl Fn(u64) -> Option<&'static str>) -> u32 {
        let mut sampled = 0;
        for _ in 0..periods {
            for read in 0..reads {
                self.reads += 1;
                if self.hot.tick() {
                    let key = name(self.reads).map_or_else(|| self.reads.to_string(), String::from);
                    self.hot.record(1, key.as_bytes(), !self.reads.is_multiple_of(4), self.now + PERIOD * read / reads);
                    sampled += 1;
                }
            }
            self.now = self.now + PERIOD;
            self.hot.advance(self.now);
        }
        sampled
    }

    fn first(&self) -> HotKey {
        self.hot.hottest(self.now).remove(0)
    }
}

fn one_in(share: u64, name: &'static str) -> impl Fn(u64) -> Option<&'static str> {
    move |read| read.is_multiple_of(share).then_some(name)
}

#[test]
fn a_burst_shows_at_once_stays_for_some_seconds_and_is_then_forgotten() {
    let mut traffic = Traffic::new();
    traffic.run(1, 20_000, one_in(5, "star"));
    assert_eq!(traffic.first().key, "star");
    traffic.run(50, 0, |_| None);
    assert!(traffic.first().key == "star" && traffic.first().rate > 1.0);
    traffic.run(400, 0, |_| None);
    assert!(traffic.hot.counters.is_empty());
}

#[test]
fn rates_and_hit_ratios_are_right_at_any_load() {
    for reads in [50, 5_000, 100_000] {
        let mut traffic = Traffic::new();
        traffic.run(30, reads, one_in(5, "star"));
        let HotKey { rate, hit_ratio, .. } = traffic.first();
        assert!((rate / f64::from(2 * reads) - 1.0).abs() < 0.12, "{rate} of {reads}");
        assert!((hit_ratio - 0.75).abs() < 0.06, "{hit_ratio} of {reads}");
    }
}

#[test]
fn a_key_that_turns_hot_overtakes_a_much_hotter_one_that_stopped_within_a_second() {
    let mut traffic = Traffic::new();
    traffic.run(100, 5_000, one_in(2, "old"));
    traffic.run(10, 5_000, one_in(20, "new"));
    assert_eq!(traffic.first().key, "new");
}

#[test]
fn the_samples_are_few_in_a_surge_and_every_read_soon_after_it() {
    let mut traffic = Traffic::new();
    assert!(traffic.run(1, 1_000_000, |_| None) < 4_000);
    assert!(traffic.run(2, 1_000_000, |_| None) < 1_200);
    traffic.run(2, 100, |_| None);
    assert_eq!(traffic.run(5, 100, |_| None), 500);
}

#[test]
fn reads_of_many_keys_and_frequent_upkeep_do_not_multiply_the_samples() {
    let (mut hot, mut sampled) = (Hot::new(7), 0);
    for read in 0..20_000 {
        let now = Time::ZERO + read * Duration::from_micros(100);
        hot.advance(now);
        if hot.tick() {
            (0..100u8).for_each(|key| hot.record(1, &[key], true, now));
            sampled += 100;
        }
    }
    assert!((5_000..30_000).contains(&sampled), "{sampled}");
}

#[test]
fn unique_keys_take_bounded_memory_and_do_not_hide_a_mildly_hot_one() {
    let mut traffic = Traffic::new();
    traffic.run(40, 10_000, one_in(100, "mild"));
    assert!(traffic.first().key == "mild" && traffic.hot.counters.len() <= COUNTERS);
    assert_eq!(traffic.hot.hottest(traffic.now).len(), ROWS);
}

#[test]
fn identities_are_counted_and_forgotten_apart_and_long_names_are_skipped() {
    let (mut hot, long) = (Hot::new(7), [b'k'; MAX_NAME + 1]);
    for (identity, key) in [(1, &b"k"[..]), (2, b"k"), (2, &long)] {
        hot.record(identity, key, true, Time::ZERO);
        hot.record_size(identity, key, BIG, Time::ZERO);
    }
    hot.forget_identity(1);
    assert_eq!(hot.hottest(Time::ZERO).iter().map(|row| row.identity).collect::<Vec<_>>(), [2]);
    assert_eq!(hot.biggest(), [BigKey { identity: 2, key: "k".into(), size: BIG }]);
}

#[test]
fn the_biggest_keys_are_kept_whatever_the_order() {
    let (mut hot, mut sizes) = (Hot::new(7), Vec::from_iter(BIG..BIG + 1000));
    fastrand::Rng::with_seed(7).shuffle(&mut sizes);
    sizes.iter().for_each(|&size| hot.record_size(1, &size.to_be_bytes(), size, Time::ZERO));
    assert!(hot.biggest().iter().map(|big| big.size).eq((BIG..BIG + 1000).rev().take(ROWS)));
}

#[test]
fn a_size_is_the_recent_peak_until_it_is_forgotten_or_old() {
    let (mut hot, at) = (Hot::new(7), |second| Time::ZERO + Duration::from_secs(second));
    for (second, size, listed) in [(0, 3 * BIG, 3 * BIG), (30, BIG, 3 * BIG), (90, 2 * BIG, 2 * BIG)] {
        hot.record_size(1, b"k", size, at(second));
        assert_eq!(hot.biggest()[0].size, listed);
    }
    [1, 2].into_iter().for_each(|identity| hot.record_size(identity, b"gone", BIG, at(90)));
    hot.forget_size(b"gone");
    hot.advance(at(689));
    assert_eq!(hot.biggest().len(), 1);
    hot.advance(at(690));
    assert_eq!(hot.biggest(), []);
}
