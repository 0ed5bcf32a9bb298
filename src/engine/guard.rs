//! Where the rules that shield a database meet a command that was no hit.
//!
//! `Engine::intercept` says which commands leave their client's batch to run by themselves, in `client::guarded`.
//! Only batches are intercepted: whatever a `Handle` asks goes straight on. Writes that need no answer from Redis
//! stay in the batch, behind a hidden command that voids their keys' leases.

mod announce;
mod breaker;
mod errands;
mod rewrite;
mod stale;
mod watch;

use std::collections::HashMap;
use std::time::Duration;

pub(super) use self::announce::listen;
pub use self::errands::finish_errands;
pub(super) use self::errands::run_errands;
pub use self::stale::is_unavailable;
pub use self::watch::Watch;
use self::watch::Watches;
use super::effect::Traits;
use super::queue::{NO_SLOT, Op, Role};
use super::{Engine, QueueId, lease};
use crate::clock::Time;
use crate::command::{Command, GET, Kind, MGET};
use crate::config::Rule;
use crate::guard::{LoadKey, Loads, Pace, Write};
use crate::resp::{self, Shape};
use crate::upstream::slot_of;

#[derive(Default)]
pub(super) struct Guards {
    loads: Loads,
    pub(super) watches: Watches,
    errands: errands::Errands,
    breakers: breaker::Breakers,
    pub(super) stale: stale::Stale,
    /// By the rule's pattern, so that a reload keeps them.
    paces: HashMap<String, Pace>,
    /// The locks being renewed, by record and token. Dropping one tells its task that it was unlocked.
    pub(super) renewed: HashMap<(bytes::Bytes, i64), tokio::sync::oneshot::Sender<()>>,
    is_subscribed: bool,
    /// What Redis last said to a new connection without AUTH.
    admits_anonymous: bool,
}

/// How far the command at the head of a client's input has come.
#[derive(Default)]
pub(super) struct Passage {
    /// It comes from a batch.
    pub in_batch: bool,
    pub is_past_guards: bool,
    is_intercepted: bool,
    has_voided: bool,
}

/// Why a command runs by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intercept {
    /// A rule has a say in what a read that missed is told.
    Read,
    /// Under WATCH, only an origin has.
    WatchedRead,
    /// A write to a key for which this sidecar has handed out a nil.
    Backfill,
    /// A write to a key whose rule carries writes to the database.
    OriginWrite,
}

impl Engine {
    pub fn intercept(&self, id: QueueId, command: Command) -> Option<Intercept> {
        if !self.rules.has_guards() || !command.has_valid_arity() {
            return None;
        }
        if matches!(command.kind, Kind::Cached(_)) {
            let is_get = command.spec.id == GET.id || command.spec.id == MGET.id;
            let has_a_say = |rule: &Rule, key| {
                let for_gets = is_get && (rule.guards_nils() || rule.covers_outages());
                for_gets || rule.degrade || !rule.serve_stale.is_zero() || !rule.allows(key)
            };
            let is_guarded = command.keys().any(|key| self.rules.find(key).is_some_and(|rule| has_a_say(rule, key)));
            return match self.queues[id].bypass {
                false => is_guarded.then_some(Intercept::Read),
                true => self.reads_origin(command).then_some(Intercept::WatchedRead),
            };
        }
        if self.writes_to_origin(command) && self.load_key(id, b"").0 == self.config.upstream.url.database {
            return Some(Intercept::OriginWrite);
        }
        let is_loading = |key| self.guards.loads.may_end(self.load_key(id, key), id, self.now);
        (Write::of(command)?.can_backfill() && command.keys().any(is_loading)).then_some(Intercept::Backfill)
    }

    /// Whether the command that `submit` just left has to run by itself, rather than wait.
    pub fn was_intercepted(&mut self, id: QueueId) -> bool {
        std::mem::take(&mut self.queues[id].passage.is_intercepted)
    }

    /// Whether a write has more to it than `rewrite`, so that a transaction can't just pass it on.
    pub fn guards_write(&self, command: Command) -> bool {
        let is_outdating = || {
            Write::of(command).is_some()
                && (self.leased_keys(command).next().is_some() || !self.deleted_twice(command).is_empty())
        };
        self.rules.has_guards() && (is_outdating() || self.writes_to_origin(command))
    }

    /// Whether a nil in a command's reply may stand for a row that has yet to be loaded.
    pub fn reads_origin(&self, command: Command) -> bool {
        self.config.database.url.is_some()
            && (command.spec.id == GET.id || command.spec.id == MGET.id)
            && command.keys().any(|key| self.rules.find(key).is_some_and(Rule::reads_through))
    }

    /// Whether a command writes a key whose rule carries writes to the database. A shard channel is no key.
    pub fn writes_to_origin(&self, command: Command) -> bool {
        let carries = |key| self.rules.find(key).and_then(Rule::mapping).is_some_and(|it| it.write_mode.is_some());
        self.config.database.url.is_some()
            && !matches!(command.kind, Kind::Cached(_) | Kind::Read | Kind::Echo | Kind::Pinned(_))
            && command.spec.name != "spublish"
            && command.keys().any(carries)
    }

    pub(super) fn submit_guarded(&mut self, id: QueueId, command: Command) -> bool {
        if self.queues[id].passage.in_batch && self.intercept(id, command).is_some() {
            self.queues[id].passage = Passage { is_intercepted: true, ..Passage::default() };
            return false;
        }
        if !self.queues[id].passage.has_voided && !self.void_leases(id, command) {
            return false;
        }
        self.queues[id].passage.is_past_guards = true;
        let taken = self.submit(id, command);
        if taken && self.traits(command).writes {
            command.keys().for_each(|key| self.guards.stale.forget(self.cache.key(key)));
            // Even a DEL that fails is repeated, since the application has changed its database by now.
            if !self.queues[id].is_own {
                self.delete_later(id, &self.deleted_twice(command));
            }
        }
        let passage = &mut self.queues[id].passage;
        (passage.is_past_guards, passage.has_voided) = (false, !taken && Write::of(command).is_some());
        taken
    }

    fn leased_keys<'a>(&self, command: Command<'a>) -> impl Iterator<Item = &'a [u8]> {
        command.keys().filter(|key| self.rules.find(key).is_some_and(|rule| rule.lease().is_some()))
    }

    /// Voids the leases of the keys that a command is about to outdate. Returns false if it has to wait.
    pub fn void_leases(&mut self, id: QueueId, command: Command) -> bool {
        if !Write::of(command).is_some_and(Write::voids) {
            return true;
        }
        let mut voids = Vec::new();
        for key in self.leased_keys(command).collect::<Vec<_>>() {
            let slot = if self.topology.is_cluster() { slot_of(key) } else { NO_SLOT };
            match self.ready_link(id, self.owner(id, slot)) {
                Ok(link) if self.may_follow(id, link, slot, Traits::default()) => voids.push((key, slot, link)),
                Ok(_) | Err(None) => return false,
                // The write is about to fail for the same reason.
                Err(Some(_)) => {}
            }
        }
        for (key, slot, link) in voids {
            self.guards.loads.void(self.load_key(id, key), self.now);
            let void = resp::command(&[b"DEL", &lease::record(key)]);
            let op = self.push(id, Op::new(Role::Hidden, Traits::default(), Shape::Plain, slot), &void, link);
            self.forward(op, link, &void, 1);
        }
        true
    }

    pub fn load_key(&self, id: QueueId, key: &[u8]) -> LoadKey {
        (self.identities[self.queues[id].identity as usize].login.database, self.cache.key(key).0)
    }

    pub fn loads(&mut self) -> &mut Loads {
        &mut self.guards.loads
    }

    /// Until when the reply that fills an entry may hit, if the key `expires` then.
    /// A nil that a rule guards never does, and a value only until someone has to rebuild it.
    pub(super) fn guarded_expiry(&mut self, hash: u64, reply: &[u8], expires: Time) -> Time {
        let Some(entry) = self.cache.entry(hash) else { return expires };
        self.guards.stale.forget_link(entry.origin.link as usize);
        let (scope, key) = (entry.read().0, resp::text(entry.read().1));
        match self.rules.find(key).filter(|_| scope as u16 & 0x3ff == GET.id) {
            Some(rule) if resp::is_null(reply) && rule.guards_nils() => Time::ZERO,
            Some(rule) if expires != Time::NEVER && rule.rebuild_within() > Duration::ZERO => {
                let rebuilt_by = self.guards.watches.busy_until(self.cache.key(key));
                (expires - rule.rebuild_within()).max(rebuilt_by.min(expires))
            }
            _ => expires,
        }
    }

    /// The delay until a nil's turn under its rule's `miss_rate`, unless that is longer than `patience`.
    pub fn book_miss(&mut self, rule: &Rule, patience: Duration) -> Option<Duration> {
        self.guards.paces.entry(rule.pattern.to_string()).or_default().book(rule.miss_rate, patience, self.now)
    }

    /// Whether a client that has been let in may get answers that Redis has no part in. While Redis can't be
    /// reached a client without AUTH is let in unjudged, so for that one Redis's last word counts.
    pub fn is_authenticated(&self, id: QueueId) -> bool {
        self.identities[self.queues[id].identity as usize].login.credentials.is_some()
            || self.config.listen.password.is_some()
            || self.config.upstream.credentials().is_some()
            || self.guards.admits_anonymous
    }

    pub fn note_anonymous(&mut self, is_admitted: bool) {
        self.guards.admits_anonymous = is_admitted;
    }

    pub(super) fn sweep_guards(&mut self) {
        self.guards.loads.sweep(self.now);
        self.guards.watches.sweep(self.now);
        self.guards.paces.retain(|_, pace| !pace.is_idle(self.now));
        self.guards.stale.retain(|_, until| until > self.now);
    }
}
