//! The biggest requests and replies seen lately, by key.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::time::Duration;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::ROWS;
use crate::clock::Time;

/// How long a key stays listed after it was last seen big.
const LISTED: Duration = Duration::from_secs(600);
/// For this long a smaller sighting, which may be only a part of the key, does not replace a bigger one.
const PEAK: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BigKey {
    pub identity: u32,
    pub key: Bytes,
    /// Bytes on the wire.
    pub size: usize,
}

/// At most `ROWS`, hashed by name alone, so that a name is forgotten for every identity at once.
#[derive(Default)]
pub struct Sightings {
    seen: HashTable<(BigKey, Time)>,
    hasher: RandomState,
}

impl Sightings {
    pub fn record(&mut self, identity: u32, key: &[u8], size: usize, now: Time) {
        let hash = self.hasher.hash_one(key);
        if let Some((big, at)) = self.seen.find_mut(hash, |(big, _)| big.identity == identity && big.key == key) {
            if size >= big.size || now.since(*at) > PEAK {
                (big.size, *at) = (size, now);
            }
        } else if self.seen.len() < ROWS || self.drop_smaller_than(size) {
            let big = BigKey { identity, key: Bytes::copy_from_slice(key), size };
            self.seen.insert_unique(hash, (big, now), |(big, _)| self.hasher.hash_one(&big.key[..]));
        }
    }

    #[inline]
    pub fn forget(&mut self, key: &[u8]) {
        while !self.seen.is_empty()
            && let Ok(found) = self.seen.find_entry(self.hasher.hash_one(key), |(big, _)| big.key == key)
        {
            found.remove();
        }
    }

    pub fn forget_identity(&mut self, identity: u32) {
        self.seen.retain(|(big, _)| big.identity != identity);
    }

    pub fn expire(&mut self, now: Time) {
        self.seen.retain(|(_, at)| now.since(*at) < LISTED);
    }

    pub fn list(&self) -> Vec<BigKey> {
        let mut list: Vec<_> = self.seen.iter().map(|(big, _)| big.clone()).collect();
        list.sort_unstable_by_key(|big| Reverse(big.size));
        list
    }

    /// Drops the smallest, if it is smaller than `size`.
    fn drop_smaller_than(&mut self, size: usize) -> bool {
        let smallest = self.seen.iter().map(|(big, _)| big.size).min().filter(|&smallest| smallest < size);
        smallest.is_some_and(|smallest| self.seen.extract_if(|(big, _)| big.size == smallest).next().is_some())
    }
}
