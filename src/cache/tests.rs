use super::*;
use crate::config::Consistency;

const NOW: Time = Time(1 << 40);
const ORIGIN: Origin = Origin { link: 0, slot: 7, consistency: Consistency::Coordinated };

fn cache(max_memory: u64) -> Cache {
    Cache::new(&config::Cache { max_memory, ..Default::default() })
}

fn begin(cache: &mut Cache, args: &[u8], keys: &[&[u8]], fetch: u32) -> u64 {
    let (read, keys) = (cache.read(1, args), keys.iter().map(|key| cache.key(key)).collect::<Vec<_>>());
    cache.begin(read, &keys, ORIGIN, fetch);
    read.hash
}

fn store(cache: &mut Cache, args: &[u8], keys: &[&[u8]], reply: &[u8]) {
    let hash = begin(cache, args, keys, 0);
    assert!(cache.fill(hash, 0, Some(reply), Time::NEVER, NOW + Duration::from_secs(30), NOW));
}

fn has(cache: &Cache, args: &[u8]) -> bool {
    cache.find(cache.read(1, args)).is_some_and(|(_, entry)| entry.deadline > NOW)
}

#[test]
fn an_entry_fits_a_cache_line() {
    assert!(size_of::<Entry>() <= 64);
}

#[test]
fn one_invalidation_drops_every_read_of_the_key_and_no_other() {
    let mut cache = cache(1 << 20);
    store(&mut cache, b"a", &[b"a"], b"1");
    store(&mut cache, b"a b", &[b"a", b"b"], b"2");
    store(&mut cache, b"b", &[b"b"], b"3");
    assert_eq!(cache.invalidate(cache.key(b"a"), NOW, |_| false), 2);
    assert_eq!([has(&cache, b"a"), has(&cache, b"a b"), has(&cache, b"b")], [false, false, true]);
    assert_eq!(cache.usage().entries, 1);
}

#[test]
fn a_fetch_that_was_invalidated_fills_nothing() {
    let mut cache = cache(1 << 20);
    let hash = begin(&mut cache, b"a", &[b"a"], 1);
    cache.invalidate(cache.key(b"a"), NOW, |_| false);
    begin(&mut cache, b"a", &[b"a"], 2);
    assert!(!cache.fill(hash, 1, Some(b"old"), Time::NEVER, Time::NEVER, NOW));
    assert!(cache.awaits(hash, 2));
}

#[test]
fn flushed_entries_end_at_once_and_the_sweep_frees_them() {
    for flush in [|cache: &mut Cache| cache.flush_link(0), |cache: &mut Cache| cache.flush_slot(7), Cache::flush] {
        let mut cache = cache(1 << 20);
        (0..1000u32).for_each(|n| store(&mut cache, &n.to_be_bytes(), &[&n.to_be_bytes()], b"v"));
        cache.flush_slot(8);
        assert!(has(&cache, &[0; 4]));
        flush(&mut cache);
        assert!(!has(&cache, &[0; 4]));
        while cache.sweep(NOW) {}
        assert!(cache.is_empty() && cache.usage().bytes == 0);
    }
}

#[test]
fn usage_stays_within_the_budget() {
    let mut cache = cache(1 << 20);
    for n in 0..3000u32 {
        store(&mut cache, &n.to_be_bytes(), &[b"one key"], &vec![0; n as usize * 7 % 9000 + 1]);
        assert!(cache.usage().bytes < (1 << 20) + 64 * 4096);
    }
    cache.sweep(NOW);
    assert!((1 << 19..=1 << 20).contains(&cache.usage().bytes) && cache.usage().evictions > 0);
}

#[test]
fn entries_filled_while_there_was_room_count_once_a_large_one_takes_it() {
    let mut cache = cache(1 << 20);
    (0..1000u32).for_each(|n| store(&mut cache, &n.to_be_bytes(), &[&n.to_be_bytes()], b"v"));
    assert_eq!((cache.usage().entries, cache.entries.iter().filter(|entry| entry.is_listed).count()), (1000, 0));
    store(&mut cache, b"large", &[b"large"], &vec![0; 800 << 10]);
    assert!(cache.usage().bytes <= 1 << 20 && cache.usage().evictions > 0);
    assert!(cache.entries.iter().all(|entry| entry.is_listed));
}

#[test]
fn reads_that_come_twice_and_never_again_cost_under_a_tenth_more() {
    let (mut cache, mut extra) = (cache(1 << 20), 0);
    for n in 0..20_000u32 {
        cache.admission.earn();
        extra += 2 * u32::from(cache.admit(cache.read(1, &(n / 2).to_be_bytes()), 2, NOW));
    }
    assert!((1000..2000).contains(&extra), "{extra}");
}

#[test]
fn hits_stop_paying_for_fills_that_are_evicted_unused() {
    let (mut cache, mut fills) = (cache(1 << 20), 0);
    for n in 0..200_000u32 {
        let key = (n / 2).to_be_bytes();
        cache.admission.reward((n % 4 == 0).into());
        cache.admission.earn();
        if cache.admit(cache.read(1, &key), 2, NOW) {
            store(&mut cache, &key, &[&key], &[0; 1000]);
            fills += 1;
        }
    }
    // Forwarded commands pay for 6,250, and hits could for 25,000.
    assert!((6000..8000).contains(&fills), "{fills}");
}

#[test]
fn a_key_that_changes_before_it_is_hit_needs_ever_more_misses() {
    let mut cache = cache(1 << 20);
    let misses = [(); 3].map(|()| {
        let misses = (1..).find(|_| cache.admit(cache.read(1, b"a"), 2, NOW));
        store(&mut cache, b"a", &[b"a"], b"v");
        cache.invalidate(cache.key(b"a"), NOW, |_| false);
        misses.unwrap()
    });
    assert_eq!(misses, [2, 4, 8]);
}
