//! The local tier: replies by read, grouped by key. moka chooses which ones stay within the budget.
//! Whether an entry may be served also depends on its link's proof, which is the engine's business.

mod admission;
mod capacity;
mod entry;
mod groups;
mod listing;
mod policy;
#[cfg(test)]
mod tests;

use std::hash::Hasher;
use std::time::Duration;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;
use hashbrown::HashTable;

pub use self::admission::Admission;
use self::admission::Verdict;
pub use self::capacity::Capacity;
pub use self::entry::{Entry, Origin};
use self::groups::Groups;
use self::listing::Unlisted;
use self::policy::Policy;
use crate::clock::Time;
use crate::config;

/// The most bytes of arguments that a cached read may have.
pub const MAX_ARGS: usize = u16::MAX as usize;
/// The most keys that a cached read may depend on.
pub const MAX_KEYS: usize = 64;
/// The hits that make an entry worth renewing.
const RENEWAL_HITS: u8 = 3;

/// How long before `max_age` ends an entry a hit may renew it.
pub fn renewal_window(max_age: Duration) -> Duration {
    max_age / 5
}

/// The most reads whose entries are prefetched at once.
pub const PREFETCH: usize = 32;

/// The hash of a key's name. Two names with one hash invalidate each other, which is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(pub u64);

/// What tells entries apart.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub hash: u64,
    /// The identity, protocol and command.
    scope: u32,
    args: &'a [u8],
}

/// Where an entry is, until the cache next gains or loses one.
#[derive(Clone, Copy)]
pub struct Place(usize);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    pub entries: u64,
    pub evictions: u64,
}

pub struct Cache {
    entries: HashTable<Entry>,
    groups: Groups,
    policy: Policy,
    unlisted: Unlisted,
    pub admission: Admission,
    pub capacity: Capacity,
    /// Drawn from `fastrand`, so that a simulation can repeat them.
    seeds: (u64, SharedSeed),
    /// Rises at each flush. An entry is dead if it was born before its link or its slot was last flushed.
    era: u32,
    link_eras: Vec<u32>,
    slot_eras: Vec<u32>,
    /// The next bucket to sweep, and how many remain before every flushed entry is gone.
    cursor: usize,
    unswept: usize,
    missed_at: Time,
    usage: Usage,
    max_memory: u64,
    max_value: usize,
}

impl Cache {
    pub fn new(config: &config::Cache) -> Self {
        Self {
            entries: HashTable::new(),
            groups: Groups::default(),
            policy: Policy::new(config.max_memory),
            unlisted: Unlisted::default(),
            admission: Admission::new(config, 0),
            capacity: Capacity::new(config),
            seeds: (fastrand::u64(..), SharedSeed::from_u64(fastrand::u64(..))),
            era: 0,
            link_eras: Vec::new(),
            slot_eras: vec![0; 16384],
            cursor: 0,
            unswept: 0,
            missed_at: Time::ZERO,
            usage: Usage::default(),
            max_memory: config.max_memory,
            max_value: config.max_value as usize,
        }
    }

    /// An empty cache with other settings. It hashes alike, so the keys of writes in flight still name their entries.
    pub fn successor(&self, config: &config::Cache) -> Self {
        let usage = Usage { evictions: self.usage.evictions, ..Usage::default() };
        Self { seeds: self.seeds.clone(), usage, ..Self::new(config) }
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Whether there is no entry, not even one being fetched.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn key(&self, name: &[u8]) -> KeyHash {
        KeyHash(self.hash(0, name))
    }

    #[inline]
    pub fn read<'a>(&self, scope: u32, args: &'a [u8]) -> Read<'a> {
        Read { hash: self.hash(scope, args), scope, args }
    }

    #[inline]
    fn hash(&self, scope: u32, bytes: &[u8]) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.seeds.0, &self.seeds.1);
        hasher.write_u32(scope);
        hasher.write(bytes);
        hasher.finish()
    }

    /// Whether lookups wait for memory: the entries are too many for the processor's caches, or reads have been missing.
    #[inline]
    pub fn is_worth_prefetching(&self, now: Time) -> bool {
        self.entries.len() > 1024 || now < self.missed_at + Duration::from_millis(10)
    }

    /// Brings the entries of some reads, or else their notes of admission, into the processor's caches. Returns how many
    /// reads it took. No load here waits for another read's, so their trips to memory overlap, unlike lookups in turn.
    #[inline]
    pub fn prefetch(&self, hashes: impl Iterator<Item = u64>) -> usize {
        let (mut buckets, mut absent, mut count, mut misses) = ([0; PREFETCH], [0; PREFETCH], 0, 0);
        for hash in hashes.take(PREFETCH) {
            match self.entries.iter_hash_buckets(hash).next() {
                Some(bucket) => (buckets[count], count) = (bucket, count + 1),
                None => (absent[misses], misses) = (hash, misses + 1),
            }
        }
        std::hint::black_box(absent[..misses].iter().fold(0, |sum, &hash| sum ^ self.admission.touch(hash)));
        let entries = || buckets[..count].iter().filter_map(|&bucket| self.entries.get_bucket(bucket));
        std::hint::black_box(entries().fold(0, |sum, entry| sum ^ entry.hash));
        std::hint::black_box(entries().fold(0, |sum, entry| sum ^ entry.touch()));
        count + misses
    }

    /// The entry for a read, unless it was flushed. It may have expired or still be waiting for its reply.
    #[inline(always)]
    pub fn find(&self, read: Read) -> Option<(Place, &Entry)> {
        let index = self.entries.find_bucket_index(read.hash, |entry| entry.hash == read.hash)?;
        let entry = self.entries.get_bucket(index)?;
        // The reply then comes from memory together with the arguments, not after them.
        std::hint::black_box(entry.touch());
        (entry.answers(read) && !self.is_flushed(entry)).then_some((Place(index), entry))
    }

    #[inline]
    fn is_flushed(&self, entry: &Entry) -> bool {
        entry.era < self.link_eras[entry.origin.link as usize].max(self.slot_eras[usize::from(entry.origin.slot)])
    }

    /// Records that an entry, or its fetch, saved a trip to Redis.
    #[inline(always)]
    pub fn hit(&mut self, place: Place) -> &Entry {
        let entry = self.entries.get_bucket_mut(place.0).expect("a place lasts until the cache changes");
        self.policy.hit(entry.hash, &mut entry.hits, &mut entry.heard, self.usage.bytes);
        self.admission.reward(1);
        self.capacity.hit(entry);
        entry
    }

    /// Whether a read that missed deserves a fill that costs Redis `cost` more commands. If so, `begin` must follow.
    /// One that costs `None` was asked for.
    #[inline]
    pub fn admit(&mut self, read: Read, cost: impl Into<Option<usize>>, now: Time) -> bool {
        if self.entries.find(read.hash, |entry| entry.hash == read.hash).is_some() {
            self.remove(read.hash, now);
        }
        if self.max_memory == 0 || read.args.len() > MAX_ARGS {
            return false;
        }
        let Some(cost) = cost.into() else { return true };
        self.missed_at = now;
        let is_admitted = self.admission.admit(read.hash, cost, now);
        self.capacity.miss(read.hash, cost, is_admitted, now);
        is_admitted
    }

    /// Creates the entry that `fetch` will fill, unless one of its keys is invalidated first.
    pub fn begin(&mut self, read: Read, keys: &[KeyHash], origin: Origin, fetch: u32) {
        if self.link_eras.len() <= origin.link as usize {
            self.link_eras.resize(origin.link as usize + 1, 0);
        }
        let entry = Entry::new(read, keys, origin, self.era, self.admission.take_strikes(read.hash), fetch);
        keys.iter().for_each(|&key| self.groups.add(key, read.hash));
        self.entries.insert_unique(read.hash, entry, |entry| entry.hash);
    }

    /// Lets `fetch` renew an entry, which is served meanwhile.
    pub fn begin_again(&mut self, hash: u64, fetch: u32) {
        if let Some(entry) = self.entries.find_mut(hash, |entry| entry.hash == hash) {
            entry.set_fetch(Some(fetch));
        }
    }

    pub fn entry(&self, hash: u64) -> Option<&Entry> {
        self.entries.find(hash, |entry| entry.hash == hash)
    }

    /// The entries that have a reply and that nothing has ended.
    pub fn standing(&self, now: Time) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.deadline > now && !self.is_flushed(entry))
    }

    /// Whether nothing has outdated a fetch since it began.
    pub fn awaits(&self, hash: u64, fetch: u32) -> bool {
        let entry = self.entries.find(hash, |entry| entry.hash == hash);
        entry.is_some_and(|entry| entry.fetch() == Some(fetch) && !self.is_flushed(entry))
    }

    /// Ends a fetch. Its reply, if any, is served until the key expires or the entry is `too_old`.
    /// Returns whether it was stored.
    pub fn fill(
        &mut self,
        hash: u64,
        fetch: u32,
        reply: Option<&[u8]>,
        expires: Time,
        too_old: Time,
        now: Time,
    ) -> bool {
        let Some(entry) = self.entries.find_mut(hash, |entry| entry.hash == hash && entry.fetch() == Some(fetch))
        else {
            return false;
        };
        entry.set_fetch(None);
        let Some(reply) = reply.filter(|reply| reply.len() <= self.max_value && expires.min(too_old) > now) else {
            self.remove(hash, now);
            self.capacity.fail(hash);
            return false;
        };
        let before = entry.weight();
        entry.store(reply, expires, too_old);
        self.capacity.fill(entry);
        let weight = entry.weight();
        self.usage.entries += u64::from(before == 0);
        self.usage.bytes = self.usage.bytes + weight - before;
        if before == 0 {
            self.policy.introduce(hash, entry.strikes, self.usage.bytes);
        }
        self.unlisted.fill(entry, before, self.usage.bytes > self.max_memory / 2, &mut self.policy);
        self.unlisted.limit_to(self.max_memory.saturating_sub(self.usage.bytes), &mut self.entries, &mut self.policy);
        // moka settles by itself every 64 writes, which is soon enough for small entries.
        if self.usage.bytes > self.max_memory && weight > 4096 {
            self.policy.settle();
        }
        self.evict(now);
        true
    }

    /// Drops every entry on a key and detaches their fetches, but for those that are `unaffected`.
    /// Returns how many replies it dropped.
    #[inline]
    pub fn invalidate(&mut self, key: KeyHash, now: Time, unaffected: impl Fn(u32) -> bool) -> u64 {
        self.capacity.invalidate(key);
        let mut dropped = 0;
        for hash in self.groups.members(key) {
            let Some(entry) = self.entries.find_mut(hash, |entry| entry.hash == hash) else { continue };
            dropped += u64::from(entry.deadline > now);
            if entry.fetch().is_some_and(&unaffected) {
                entry.deadline = Time::ZERO;
            } else {
                self.remove(hash, now);
            }
        }
        dropped
    }

    /// Ends a link's entries at once. `sweep` frees their memory.
    pub fn flush_link(&mut self, link: u32) {
        let era = self.next_era();
        if let Some(link_era) = self.link_eras.get_mut(link as usize) {
            *link_era = era;
        }
    }

    pub fn flush_slot(&mut self, slot: u16) {
        self.slot_eras[usize::from(slot)] = self.next_era();
    }

    pub fn flush(&mut self) {
        let era = self.next_era();
        self.link_eras.fill(era);
    }

    fn next_era(&mut self) -> u32 {
        self.unswept = self.entries.num_buckets();
        self.era += 1;
        self.era
    }

    /// Frees some flushed and expired entries, in a small, bounded time. Returns whether it should run again soon.
    pub fn sweep(&mut self, now: Time) -> bool {
        const REMOVALS: usize = 256;
        self.capacity.advance(self.usage, now);
        self.policy.settle();
        self.evict(now);
        let buckets = self.entries.num_buckets();
        let mut removed = 0;
        for _ in 0..buckets.min(8192) {
            self.cursor = (self.cursor + 1) % buckets;
            self.unswept = self.unswept.saturating_sub(1);
            let Some(entry) = self.entries.get_bucket(self.cursor) else { continue };
            if self.is_flushed(entry) || (entry.deadline <= now && entry.fetch().is_none()) {
                self.remove(entry.hash, now);
                removed += 1;
                if removed == REMOVALS {
                    return true;
                }
            }
        }
        if buckets > 1024 && self.entries.len() < buckets / 16 {
            self.entries.shrink_to(self.entries.len() * 2, |entry| entry.hash);
            self.groups.shrink();
        }
        self.unswept > 0
    }

    fn evict(&mut self, now: Time) {
        for hash in self.policy.evicted() {
            if let Some(entry) = self.unlink(hash) {
                self.usage.evictions += 1;
                if entry.hits == 0 {
                    self.admission.regret(hash, entry.strikes, now);
                }
            }
        }
    }

    fn remove(&mut self, hash: u64, now: Time) {
        let Some(entry) = self.unlink(hash) else { return };
        if entry.is_listed {
            self.policy.remove(hash);
        }
        let verdict = if entry.hits > 0 { Verdict::Useful } else { Verdict::Wasted(entry.strikes) };
        self.admission.judge(hash, verdict, now);
    }

    fn unlink(&mut self, hash: u64) -> Option<Entry> {
        let (entry, _) = self.entries.find_entry(hash, |entry| entry.hash == hash).ok()?.remove();
        entry.keys().for_each(|key| self.groups.remove(key, hash));
        self.unlisted.remove(&entry);
        self.usage.bytes -= entry.weight();
        self.usage.entries -= u64::from(entry.weight() > 0);
        Some(entry)
    }
}
