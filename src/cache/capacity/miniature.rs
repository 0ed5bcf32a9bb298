//! A scaled-down cache without replies. It has the real admission filter and the real eviction policy.

use std::time::Duration;

use crate::cache::admission::{Admission, Verdict};
use crate::cache::policy::{Heard, Policy};
use crate::cache::{RENEWAL_HITS, renewal_window};
use crate::clock::Time;
use crate::config;

pub struct Miniature {
    pub admission: Admission,
    /// Fading.
    pub misses: f64,
    policy: Policy,
    seats: foldhash::HashMap<u64, Seat>,
    bytes: u64,
    max_age: Duration,
}

/// What stands in for an entry.
struct Seat {
    deadline: Time,
    /// When the key expires in Redis.
    expires: Time,
    /// 0 until it is filled.
    weight: u32,
    hits: u8,
    heard: Heard,
    strikes: u8,
}

impl Miniature {
    /// Stands for a cache of `size` times `max_memory`, on one read in `1 << shift`.
    pub fn new(config: &config::Cache, size: f64, shift: u32) -> Self {
        let max_memory = (config.max_memory as f64 * size) as u64;
        Self {
            admission: Admission::new(&config::Cache { max_memory, ..config.clone() }, shift),
            misses: 0.0,
            policy: Policy::new(max_memory >> shift),
            seats: Default::default(),
            bytes: 0,
            max_age: config.max_age,
        }
    }

    pub fn holds(&self, hash: u64) -> bool {
        self.seats.contains_key(&hash)
    }

    /// Returns whether the read missed and now awaits a fill.
    pub fn read(&mut self, hash: u64, is_real_hit: bool, cost: usize, now: Time) -> bool {
        if let Some(seat) =
            self.seats.get_mut(&hash).filter(|seat| seat.deadline > now && (seat.weight > 0 || is_real_hit))
        {
            self.policy.hit(hash, &mut seat.hits, &mut seat.heard, self.bytes);
            self.admission.reward((!is_real_hit).into());
            let is_due = seat.deadline < seat.expires.min(now + renewal_window(self.max_age));
            if is_due && seat.hits >= RENEWAL_HITS && self.admission.afford(cost + 1) {
                let (weight, expires) = (seat.weight, seat.expires);
                self.store(hash, weight, expires, now);
            }
            return false;
        }
        self.misses += 1.0;
        self.remove(hash, now);
        self.admission.owe(is_real_hit.into());
        self.admission.earn();
        let is_admitted = self.admission.admit(hash, cost, now);
        if is_admitted {
            let strikes = self.admission.take_strikes(hash);
            let (deadline, heard) = (now + self.max_age, Heard::default());
            self.seats.insert(hash, Seat { deadline, expires: Time::NEVER, weight: 0, hits: 0, heard, strikes });
        }
        is_admitted
    }

    /// A read that has its reply already only learns of its key's expiry.
    pub fn fill(&mut self, hash: u64, weight: u64, expires: Time, now: Time) {
        match self.seats.get_mut(&hash) {
            Some(seat) if seat.weight > 0 => (seat.deadline, seat.expires) = (seat.deadline.min(expires), expires),
            _ => self.store(hash, weight.try_into().unwrap_or(u32::MAX), expires, now),
        }
    }

    fn store(&mut self, hash: u64, weight: u32, expires: Time, now: Time) {
        let Some(seat) = self.seats.get_mut(&hash) else { return };
        self.bytes = self.bytes + u64::from(weight) - u64::from(seat.weight);
        if seat.weight == 0 {
            self.policy.introduce(hash, seat.strikes, self.bytes);
        }
        *seat = Seat { deadline: expires.min(now + self.max_age), expires, weight, hits: seat.hits.min(1), ..*seat };
        self.policy.insert(hash, weight.into());
        // moka's batches of writes would be a large part of so small a cache.
        self.policy.settle();
        for hash in self.policy.evicted() {
            if let Some(Seat { hits: 0, strikes, .. }) = self.unlink(hash) {
                self.admission.regret(hash, strikes, now);
            }
        }
    }

    pub fn remove(&mut self, hash: u64, now: Time) {
        let Some(seat) = self.unlink(hash) else { return };
        self.policy.remove(hash);
        self.admission.judge(hash, if seat.hits > 0 { Verdict::Useful } else { Verdict::Wasted(seat.strikes) }, now);
    }

    pub fn sweep(&mut self, now: Time) {
        let expired: Vec<_> =
            self.seats.iter().filter(|(_, seat)| seat.deadline <= now).map(|(&hash, _)| hash).collect();
        expired.into_iter().for_each(|hash| self.remove(hash, now));
    }

    fn unlink(&mut self, hash: u64) -> Option<Seat> {
        self.seats.remove(&hash).inspect(|seat| self.bytes -= u64::from(seat.weight))
    }
}
