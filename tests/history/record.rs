//! What a round records. An operation starts before it is sent and ends after its reply is read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use crate::deployment::Upstream;
use crate::support::eventually;
use crate::workload::CLIENTS;

/// Nanoseconds since the round began.
pub type Nanos = u64;
pub const MS: Nanos = 1_000_000;

/// In a Cluster each is on another shard. The first is never moved, and its master is the one that fails.
pub const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];
pub const TTL_MS: u64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Strict,
    Coordinated,
    Bounded,
    /// At the default level, and always written with a TTL.
    Volatile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub database: usize,
    pub tag: usize,
    pub class: Class,
}

impl Key {
    pub fn all(database: usize) -> Vec<Self> {
        let lasting =
            |tag| [Class::Strict, Class::Coordinated, Class::Bounded].map(|class| Self { database, tag, class });
        (0..TAGS.len()).flat_map(lasting).chain([Self { database, tag: 0, class: Class::Volatile }]).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read(Key),
    /// No value is written twice.
    Write {
        key: Key,
        value: u64,
        coordinates: bool,
    },
    /// A lock or a pop, which coordinates unless it comes back empty.
    Take,
    /// An INCR of the client's own counter.
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Number(u64),
    Nil,
    /// An error or a closed connection. A write may have run, or may yet.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// `None` for a direct writer.
    pub sidecar: Option<usize>,
    pub client: usize,
    pub action: Action,
    pub outcome: Outcome,
    /// Those of one client rise in its order.
    pub start: Nanos,
    pub end: Nanos,
}

impl Operation {
    /// The value that it wrote or read.
    pub fn value(&self) -> Option<u64> {
        match (self.action, self.outcome) {
            (Action::Write { value, .. }, _) | (_, Outcome::Number(value)) => Some(value),
            _ => None,
        }
    }
}

/// A stretch in which Redis itself may lose what it has acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub start: Nanos,
    pub end: Nanos,
    /// Keys vanish. Otherwise they may go back to the values of a replica.
    pub erases: bool,
}

impl Loss {
    pub fn overlaps(self, start: Nanos, end: Nanos) -> bool {
        start <= self.end && end >= self.start
    }
}

pub struct Round {
    number: usize,
    pub databases: usize,
    began: Instant,
    values: AtomicU64,
    /// How many of each client's pipelines were answered in full.
    pub progress: [AtomicU64; CLIENTS],
    is_over: AtomicBool,
}

/// Ends the round, so that its clients return even if a fault panics.
pub struct Stop<'a>(&'a Round);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

impl Round {
    pub fn new(number: usize, upstream: Upstream) -> Self {
        let (databases, began) = (if upstream == Upstream::Cluster { 1 } else { 2 }, Instant::now());
        Self { number, databases, began, values: 1.into(), progress: Default::default(), is_over: false.into() }
    }

    pub fn now(&self) -> Nanos {
        self.began.elapsed().as_nanos() as Nanos
    }

    pub fn name(&self, tag: usize, what: impl std::fmt::Debug) -> String {
        format!("{what:?}:{}{}", TAGS[tag], self.number)
    }

    /// A new value for a key, and the SET that writes it.
    pub fn set(&self, key: Key) -> (u64, Vec<String>) {
        let value = self.values.fetch_add(1, Relaxed);
        let mut command = vec!["SET".into(), self.name(key.tag, key.class), value.to_string()];
        command.extend(["PX".into(), TTL_MS.to_string()].into_iter().filter(|_| key.class == Class::Volatile));
        (value, command)
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    pub fn stop_on_drop(&self) -> Stop<'_> {
        Stop(self)
    }

    /// Errors are always safe, so a round also demands that every client is served again.
    pub fn await_progress(&self) {
        let before = self.progress.each_ref().map(|count| count.load(Relaxed));
        eventually("every client is served", || {
            self.progress.iter().zip(before).all(|(count, old)| count.load(Relaxed) > old + 2)
        });
    }
}
