//! One cached reply. It fits a cache line, and its bytes are one allocation of their own.

use std::sync::Arc;

use bytes::Bytes;

use super::policy::Heard;
use super::{KeyHash, RENEWAL_HITS, Read};
use crate::clock::Time;
use crate::config::Consistency;
use crate::resp::Data;

/// What an entry takes beside its bytes: its share of both tables, and moka's nodes.
const OVERHEAD: u64 = 432;
/// What each key after the first takes in the table of groups.
const KEY_OVERHEAD: u64 = 48;
const NO_FETCH: u32 = u32::MAX;

/// Where an entry came from, and how fresh it must be.
#[derive(Clone, Copy)]
pub struct Origin {
    pub link: u32,
    /// 0 outside a Cluster.
    pub slot: u16,
    pub consistency: Consistency,
}

#[derive(Clone)]
#[repr(align(64))]
pub struct Entry {
    pub(super) hash: u64,
    /// The hashes of its keys, the read's arguments, then the reply.
    data: Arc<[u8]>,
    /// It is served only before this.
    pub deadline: Time,
    pub origin: Origin,
    scope: u32,
    pub(super) era: u32,
    fetch: u32,
    /// The milliseconds from the deadline until its keys expire, as far as that fits.
    spare: u32,
    args_length: u16,
    key_count: u8,
    /// Since it was last filled.
    pub hits: u8,
    pub(super) heard: Heard,
    pub(super) strikes: u8,
    /// Whether the deadline comes from `max_age`, so that a new fetch would extend it.
    pub(super) renewable: bool,
    /// Whether moka knows of it.
    pub(super) is_listed: bool,
}

impl Entry {
    pub(super) fn new(read: Read, keys: &[KeyHash], origin: Origin, era: u32, strikes: u8, fetch: u32) -> Self {
        let mut data = Vec::with_capacity(8 * keys.len() + read.args.len());
        data.extend(keys.iter().flat_map(|key| key.0.to_ne_bytes()));
        data.extend_from_slice(read.args);
        Self {
            hash: read.hash,
            data: data.into(),
            deadline: Time::ZERO,
            origin,
            scope: read.scope,
            era,
            fetch,
            spare: 0,
            args_length: read.args.len() as u16,
            key_count: keys.len() as u8,
            hits: 0,
            heard: Heard::default(),
            strikes,
            renewable: false,
            is_listed: false,
        }
    }

    #[inline]
    fn args_start(&self) -> usize {
        8 * usize::from(self.key_count)
    }

    #[inline]
    fn reply_start(&self) -> usize {
        self.args_start() + usize::from(self.args_length)
    }

    #[inline(always)]
    pub fn answers(&self, read: Read) -> bool {
        self.scope == read.scope && self.data[self.args_start()..self.reply_start()] == *read.args
    }

    /// The scope and the arguments of the read that it answers.
    pub fn read(&self) -> (u32, &[u8]) {
        (self.scope, &self.data[self.args_start()..self.reply_start()])
    }

    /// Reads a byte of each of the first cache lines of its data.
    #[inline]
    pub(super) fn touch(&self) -> u8 {
        let last = self.data.len() - 1;
        [0, 64, 128, 192].into_iter().fold(0, |sum, at: usize| sum ^ self.data[at.min(last)])
    }

    pub fn keys(&self) -> impl Iterator<Item = KeyHash> {
        self.data[..self.args_start()].as_chunks().0.iter().map(|&bytes| KeyHash(u64::from_ne_bytes(bytes)))
    }

    #[inline(always)]
    pub fn reply(&self) -> Data<'_> {
        match &self.data[self.reply_start()..] {
            small if small.len() < Data::LARGE => Data::Lent(small),
            _ => Data::Shared(Bytes::from_owner(self.data.clone()).slice(self.reply_start()..)),
        }
    }

    /// Whether a new fetch would extend its deadline, and it has been hit since the last one.
    #[inline]
    pub fn is_worth_renewing(&self) -> bool {
        self.renewable && self.hits >= RENEWAL_HITS && self.fetch == NO_FETCH
    }

    /// The fetch in flight that will fill it.
    pub fn fetch(&self) -> Option<u32> {
        (self.fetch != NO_FETCH).then_some(self.fetch)
    }

    pub(super) fn set_fetch(&mut self, fetch: Option<u32>) {
        self.fetch = fetch.unwrap_or(NO_FETCH);
    }

    pub(super) fn store(&mut self, reply: &[u8], expires: Time, too_old: Time) {
        // A renewed entry has to show again that it is hot, but remains one that was useful.
        self.hits = self.hits.min(1);
        self.data = [&self.data[..self.reply_start()], reply].concat().into();
        (self.deadline, self.renewable) = (expires.min(too_old), too_old < expires);
        self.spare = expires.since(self.deadline).as_millis().try_into().unwrap_or(u32::MAX);
    }

    /// No later than its keys expire.
    pub fn expires(&self) -> Time {
        self.deadline + std::time::Duration::from_millis(self.spare.into())
    }

    /// The memory that it takes, or 0 until it has a reply.
    pub fn weight(&self) -> u64 {
        if self.data.len() == self.reply_start() {
            return 0;
        }
        // The allocator's size classes and its partly used pages add about a fifth.
        let bytes = self.data.len() as u64;
        bytes + bytes / 5 + OVERHEAD + KEY_OVERHEAD * u64::from(self.key_count - 1)
    }
}
