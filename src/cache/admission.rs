//! Which misses become fills. A read earns a place by coming again soon, and loses it if its fills are wasted.
//! Fills cost Redis extra commands, so they draw on a budget that hits replenish.

use crate::clock::Time;
use crate::config;

/// The budget counts sixteenths of a command, and each forwarded command earns one of them.
const COMMAND: i64 = 16;
/// What forwarded commands alone can save up, and what reads that are clearly hot may overdraw.
const ALLOWANCE: i64 = 192 * COMMAND;
/// What hits can save up.
const SAVINGS: i64 = 32 * 1024 * COMMAND;
/// The commands that cost as much CPU as filling an entry and evicting it.
const EVICTION: usize = 16;
const MAX_DEBT: i64 = 4096 * COMMAND;
const MAX_STRIKES: u8 = 4;

pub(super) enum Verdict {
    Useful,
    /// It was never hit, after this many earlier fills that weren't either.
    Wasted(u8),
}

/// What is remembered of a read that has no entry. A tag of 0 marks a free place.
#[derive(Clone, Copy, Default)]
struct Note {
    tag: u8,
    period: u8,
    misses: u8,
    strikes: u8,
}

pub struct Admission {
    notes: Vec<[u8; 4]>,
    /// A note lasts for one or two periods of `1 << period_shift` nanoseconds: about `max_age`.
    period_shift: u32,
    budget: i64,
    /// What hits must repay before they add to the budget. Forwarded commands never do, so fills never stop.
    debt: i64,
    random: fastrand::Rng,
}

impl Admission {
    /// For one read in `1 << shift`.
    pub(super) fn new(config: &config::Cache, shift: u32) -> Self {
        let places = ((config.max_memory / 256).clamp(4096, 1 << 26) >> shift).next_power_of_two();
        let period_shift = config.max_age.as_nanos().max(1 << 30).ilog2();
        Self {
            notes: vec![[0; 4]; places as usize],
            period_shift,
            budget: ALLOWANCE,
            debt: 0,
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// A client's command went to Redis.
    #[inline]
    pub fn earn(&mut self) {
        self.budget += i64::from(self.budget < ALLOWANCE);
    }

    #[inline]
    pub(super) fn reward(&mut self, hits: u64) {
        let earned = hits as i64 * COMMAND;
        let repaid = earned.min(self.debt);
        self.debt -= repaid;
        self.budget = SAVINGS.min(self.budget + earned - repaid);
    }

    /// Cancels the reward of the next hits.
    pub(super) fn owe(&mut self, hits: usize) {
        self.debt = MAX_DEBT.min(self.debt + hits as i64 * COMMAND);
    }

    /// Pays for commands of the proxy's own, if the budget has anything left.
    pub fn afford(&mut self, commands: usize) -> bool {
        let affordable = self.budget > 0;
        if affordable {
            self.spend(commands);
        }
        affordable
    }

    /// Pays for commands that are sent in any case.
    pub fn spend(&mut self, commands: usize) {
        self.budget = (self.budget - commands as i64 * COMMAND).max(-2 * ALLOWANCE);
    }

    #[inline]
    pub(super) fn admit(&mut self, hash: u64, cost: usize, now: Time) -> bool {
        let (mut note, period) = (self.note(hash), self.period(now));
        let is_recent = note.tag != 0 && period.wrapping_sub(note.period) <= 1;
        if !is_recent || note.tag != tag(hash) {
            // Two reads that share a place and take turns would otherwise keep each other out for ever.
            if is_recent && self.random.u8(..) < 40 {
                return false;
            }
            note = Note { tag: tag(hash), ..Note::default() };
        }
        (note.period, note.misses) = (period, note.misses.saturating_add(1));
        self.set(hash, note);
        let needed = misses_needed(note.strikes);
        let least_budget = if note.misses >= needed + 2 { -ALLOWANCE } else { 0 };
        let admitted = note.misses >= needed && self.budget > least_budget;
        if admitted {
            self.spend(cost);
        }
        admitted
    }

    /// Frees the note of a read that now has an entry.
    pub(super) fn take_strikes(&mut self, hash: u64) -> u8 {
        let strikes = self.note(hash).strikes;
        self.set(hash, Note::default());
        strikes
    }

    /// Remembers how an entry fared. One that was useful is filled again at its next miss.
    pub(super) fn judge(&mut self, hash: u64, verdict: Verdict, now: Time) {
        let (misses, strikes) = match verdict {
            Verdict::Useful => (3, 0),
            Verdict::Wasted(strikes) => (0, MAX_STRIKES.min(strikes + 1)),
        };
        self.set(hash, Note { tag: tag(hash), period: self.period(now), misses, strikes });
    }

    /// An entry lost its place before any hit. Where many do, the cache is too small for more fills to help.
    pub(super) fn regret(&mut self, hash: u64, strikes: u8, now: Time) {
        self.judge(hash, Verdict::Wasted(strikes), now);
        self.owe(EVICTION);
    }

    /// Reads a byte of a read's note.
    #[inline]
    pub(super) fn touch(&self, hash: u64) -> u8 {
        self.note(hash).tag
    }

    fn period(&self, now: Time) -> u8 {
        (now.0 >> self.period_shift) as u8
    }

    fn place(&self, hash: u64) -> usize {
        hash as usize & (self.notes.len() - 1)
    }

    fn note(&self, hash: u64) -> Note {
        let [tag, period, misses, strikes] = self.notes[self.place(hash)];
        Note { tag, period, misses, strikes }
    }

    fn set(&mut self, hash: u64, Note { tag, period, misses, strikes }: Note) {
        let place = self.place(hash);
        self.notes[place] = [tag, period, misses, strikes];
    }
}

pub(super) fn misses_needed(strikes: u8) -> u8 {
    2 << strikes
}

fn tag(hash: u64) -> u8 {
    ((hash >> 40) as u8).max(1)
}
