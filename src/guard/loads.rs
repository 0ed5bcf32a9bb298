//! The loads that this sidecar's nils have started, and that no SET has ended yet.
//! A pooled or multiplexed client may send a load's SET on any connection, so loads are counted by key.
//! A SET that no load sent upsets that count, so each connection's latest nil is also remembered until its own SET.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

use crate::clock::Time;

/// A load is remembered for this many leases. A SET that comes later still is an ordinary write.
pub const REMEMBERED_LEASES: u32 = 5;
const MAX_KEYS: usize = 100_000;
const MAX_ASKERS: usize = 16;

/// Names a lease's holder, or a generation: the loads of a key between two of its deletions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u64);

/// A database, and the hash of a key.
pub type LoadKey = (u32, u64);

#[derive(Default)]
pub struct Loads {
    open: HashMap<LoadKey, Open>,
    /// Oldest first.
    askers: HashMap<LoadKey, SmallVec<Asker, 1>>,
}

/// A connection that has not set a key since it got a nil for it.
struct Asker {
    connection: usize,
    generation: Option<Token>,
    at: Time,
    forget_at: Time,
    /// This sidecar passed on a DEL while the load was open.
    is_voided: bool,
}

#[derive(Default)]
struct Open {
    /// That of the latest nil, if Redis told it.
    generation: Option<Token>,
    /// Oldest first. Nils that come close together share a place.
    starts: SmallVec<Start, 1>,
    /// Until then, a SET may be that of a load from an earlier generation.
    doubt_until: Time,
    latest: Time,
    forget_at: Time,
    holder: Option<Token>,
}

struct Start {
    first: Time,
    forget_at: Time,
    count: u32,
}

/// What a SET may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Its value stays if this generation still stands.
    pub generation: Option<Token>,
    /// The lease that it ends even if it is refused.
    pub releases: Option<Token>,
    /// The time since the latest nil.
    pub took: Duration,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Loads {
    /// Records a nil. Returns false if there is no room to.
    pub fn begin(
        &mut self,
        key: LoadKey,
        connection: usize,
        generation: Option<Token>,
        holder: Option<Token>,
        lease: Duration,
        now: Time,
    ) -> bool {
        if self.open.len() >= MAX_KEYS && !self.open.contains_key(&key) {
            return false;
        }
        let (open, forget_at) = (self.open.entry(key).or_default(), now + lease * REMEMBERED_LEASES);
        open.starts.retain(|start| start.forget_at > now);
        if std::mem::replace(&mut open.generation, generation) != generation {
            open.doubt_until = open.starts.last().map_or(Time::ZERO, |start| start.forget_at);
        }
        match open.starts.last_mut() {
            Some(last) if now < last.first + lease / 2 => {
                (last.forget_at, last.count) = (forget_at, last.count.saturating_add(1));
            }
            _ => open.starts.push(Start { first: now, forget_at, count: 1 }),
        }
        (open.latest, open.forget_at, open.holder) = (now, forget_at, holder.or(open.holder));
        if self.askers.len() < MAX_KEYS || self.askers.contains_key(&key) {
            let askers = self.askers.entry(key).or_default();
            askers.retain(|asker| asker.connection != connection);
            askers.drain(..askers.len().saturating_sub(MAX_ASKERS - 1));
            askers.push(Asker { connection, generation, at: now, forget_at, is_voided: false });
        }
        true
    }

    fn is_open(&self, key: LoadKey, now: Time) -> bool {
        self.open.get(&key).is_some_and(|open| open.forget_at > now)
    }

    /// Whether a SET on this connection may be that of a load.
    pub fn may_end(&self, key: LoadKey, connection: usize, now: Time) -> bool {
        let is_own = |asker: &Asker| asker.connection == connection && asker.forget_at > now;
        self.is_open(key, now) || self.askers.get(&key).is_some_and(|askers| askers.iter().any(is_own))
    }

    /// Records a DEL.
    pub fn void(&mut self, key: LoadKey, now: Time) {
        if self.is_open(key, now) {
            self.askers.get_mut(&key).into_iter().flatten().for_each(|asker| asker.is_voided = true);
        }
    }

    /// Whether no SET has ended the lease that `holder` took.
    pub fn is_held(&self, key: LoadKey, holder: Token) -> bool {
        self.open.get(&key).is_some_and(|open| open.holder == Some(holder))
    }

    /// Records a SET. It counts as the load of its connection's nil, or else as the newest, so that a load which
    /// stores nothing is forgotten on time.
    pub fn end(&mut self, key: LoadKey, connection: usize, now: Time) -> Option<Claim> {
        let asker = self.take_asker(key, connection).filter(|asker| asker.forget_at > now);
        let Some(open) = self.open.get_mut(&key).filter(|open| open.forget_at > now) else {
            return asker.map(|asker| Claim {
                generation: asker.generation,
                releases: None,
                took: now.since(asker.at),
            });
        };
        let began = asker.as_ref().map_or(now, |asker| asker.at);
        let own = open.starts.iter().rposition(|start| start.first <= began).or(open.starts.len().checked_sub(1));
        if let Some(own) = own {
            open.starts[own].count -= 1;
        }
        open.starts.retain(|start| start.count > 0 && start.forget_at > now);
        let is_in_doubt = open.doubt_until > now || asker.is_some_and(|asker| asker.is_voided);
        let (generation, is_last) = (open.generation.filter(|_| !is_in_doubt), open.starts.is_empty());
        // While SETs are in doubt the lease stays, or each refusal would start another load and the doubt would last.
        let releases = open.holder.take_if(|_| is_last || generation.is_some());
        let took = now.since(open.latest);
        if is_last {
            self.open.remove(&key);
        }
        Some(Claim { generation, releases, took })
    }

    fn take_asker(&mut self, key: LoadKey, connection: usize) -> Option<Asker> {
        let askers = self.askers.get_mut(&key)?;
        let asker = askers.remove(askers.iter().position(|asker| asker.connection == connection)?);
        if askers.is_empty() {
            self.askers.remove(&key);
        }
        Some(asker)
    }

    pub fn sweep(&mut self, now: Time) {
        self.open.retain(|_, open| open.forget_at > now);
        self.open.shrink_to(2 * self.open.len());
        self.askers.retain(|_, askers| askers.iter().any(|asker| asker.forget_at > now));
        self.askers.shrink_to(2 * self.askers.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: LoadKey = (0, 1);
    const LEASE: Duration = Duration::from_secs(1);

    fn at(seconds: f64) -> Time {
        Time::ZERO + Duration::from_secs_f64(seconds)
    }

    fn begin(loads: &mut Loads, generation: u64, seconds: f64) {
        assert!(loads.begin(KEY, 0, Some(Token(generation)), Some(Token(generation + 100)), LEASE, at(seconds)));
    }

    #[test]
    fn sets_are_in_doubt_until_the_loads_of_both_generations_have_ended() {
        let mut loads = Loads::default();
        begin(&mut loads, 1, 1.0);
        begin(&mut loads, 2, 1.1);
        let mut end = |seconds| loads.end(KEY, 0, at(seconds)).map(|claim| (claim.generation, claim.releases));
        assert_eq!(end(1.2), Some((None, None)));
        assert_eq!(end(1.3), Some((None, Some(Token(102)))));
        assert_eq!(end(1.4), None);
        begin(&mut loads, 2, 1.5);
        assert_eq!(loads.end(KEY, 0, at(1.6)).unwrap().generation, Some(Token(2)));
    }

    #[test]
    fn a_load_that_stores_nothing_casts_doubt_only_until_it_is_forgotten() {
        let mut loads = Loads::default();
        begin(&mut loads, 0, 0.5);
        for second in 1..12 {
            begin(&mut loads, second, second as f64);
            let claim = loads.end(KEY, 0, at(second as f64 + 0.1)).unwrap();
            assert_eq!(claim.generation.is_some(), second > REMEMBERED_LEASES.into(), "at {second} s");
        }
    }

    #[test]
    fn the_table_is_bounded_and_empties_with_time() {
        let mut loads = Loads::default();
        let begun =
            (0..MAX_KEYS as u64 + 9).filter(|&key| loads.begin((0, key), 0, None, None, LEASE, at(1.0))).count();
        assert_eq!(begun, MAX_KEYS);
        loads.sweep(at(6.0));
        assert_eq!((loads.open.capacity(), loads.askers.capacity()), (0, 0));
    }
}
