//! What a command does to the local tier and to other reads, on whichever connection it runs.

use bytes::Bytes;
use smallvec::SmallVec;

use super::Engine;
use super::copies::Written;
use super::link::LinkId;
use crate::cache::KeyHash;
use crate::command::{Command, Kind, Pinned};
use crate::resp;
use crate::upstream::NodeId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coordinates {
    #[default]
    No,
    UnlessEmpty,
    Yes,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traits {
    pub writes: bool,
    /// It may write keys that it does not name.
    pub unnamed_keys: bool,
    /// It may change anything, and Redis may not announce it.
    pub flushes: bool,
    pub coordinates: Coordinates,
    /// The client's commands on other nodes keep their order around it.
    pub fence: bool,
    /// It names several keys in a Cluster.
    pub wide: bool,
}

impl Traits {
    #[inline(always)]
    fn of(kind: Kind) -> Self {
        let reads = Self { coordinates: Coordinates::Yes, ..Self::default() };
        let stores = Self { writes: true, ..reads };
        let signals = Self { fence: true, ..stores };
        let scripts = Self { unnamed_keys: true, ..signals };
        match kind {
            Kind::Cached(_) | Kind::Echo | Kind::Session(_) => Self::default(),
            Kind::Pinned(Pinned::Multi | Pinned::Discard | Pinned::Watch | Pinned::Unwatch) => Self::default(),
            Kind::Pinned(Pinned::Private | Pinned::Sticky) => Self::default(),
            Kind::Blind => Self { writes: true, ..Self::default() },
            Kind::Store => stores,
            Kind::Signal => signals,
            Kind::Pop | Kind::Pinned(Pinned::Blocking) => Self { coordinates: Coordinates::UnlessEmpty, ..signals },
            Kind::Script | Kind::Pinned(Pinned::Unknown | Pinned::Opaque) => scripts,
            Kind::Pinned(Pinned::Unannounced) => Self { flushes: true, ..scripts },
            Kind::Pinned(Pinned::Exec) => Self { fence: true, ..reads },
            Kind::Read | Kind::Pinned(_) => reads,
        }
    }

    fn merge(&mut self, other: Self) {
        self.writes |= other.writes;
        self.unnamed_keys |= other.unnamed_keys;
        self.flushes |= other.flushes;
        self.fence |= other.fence;
        self.coordinates = self.coordinates.max(other.coordinates);
    }
}

/// The effect of one command or transaction.
#[derive(Clone, Default)]
pub struct Effect {
    pub(super) traits: Traits,
    written: SmallVec<KeyHash, 2>,
    copied: Vec<Written>,
    pub(super) deleted_twice: Vec<Bytes>,
    pub(super) announced: Vec<Bytes>,
}

impl Effect {
    /// That of a message, which hands something to the client.
    pub fn message() -> Self {
        Self { traits: Traits::of(Kind::Read), ..Self::default() }
    }

    /// That of replies which can't be told apart.
    pub fn anything() -> Self {
        Self { traits: Traits::of(Kind::Script), ..Self::default() }
    }

    pub fn writes(&self) -> bool {
        self.traits.writes
    }

    pub fn flushes(&self) -> bool {
        self.traits.flushes
    }

    pub fn merge(&mut self, other: Self) {
        self.traits.merge(other.traits);
        self.written.extend(other.written);
        self.copied.extend(other.copied);
        self.deleted_twice.extend(other.deleted_twice);
        self.announced.extend(other.announced);
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn traits(&self, command: Command) -> Traits {
        let mut traits = Traits::of(command.kind);
        if traits.coordinates != Coordinates::No && !self.rules.is_empty() {
            let is_exempt = |key| self.rules.find(key).is_some_and(|rule| !rule.coordinates);
            if command.keys().next().is_some() && command.keys().all(is_exempt) {
                (traits.coordinates, traits.fence) = (Coordinates::No, false);
            }
        }
        traits
    }

    pub fn effect(&self, command: Command) -> Effect {
        let traits = self.traits(command);
        let written = command.keys().filter(|_| traits.writes).map(|key| self.cache.key(key)).collect();
        let copied = (self.copies.enabled && traits.writes).then(|| self.written_by(command, traits.unnamed_keys));
        let announced = if traits.writes && self.announces() { self.names_to_announce(command) } else { Vec::new() };
        Effect {
            traits,
            written,
            copied: copied.unwrap_or_default(),
            deleted_twice: self.deleted_twice(command),
            announced,
        }
    }

    /// Applies an effect as its command is sent.
    pub fn before(&mut self, effect: &Effect) {
        for &key in &effect.written {
            self.invalidate(key, None);
            self.guards.stale.forget(key);
        }
        effect.copied.iter().for_each(|&written| self.avoid_copies(written));
    }

    /// Applies an effect before the reply of a pinned connection is released.
    pub fn after(&mut self, effect: &Effect, node: NodeId, reply: &[u8]) {
        self.before(effect);
        if self.announces() {
            self.announce(effect);
        }
        if effect.traits.flushes {
            self.purge();
            self.anonymous_at = Default::default();
        }
        self.raise_floors(effect.traits, node, None, reply);
    }

    #[inline(always)]
    pub(super) fn raise_floors(&mut self, traits: Traits, node: NodeId, link: Option<LinkId>, reply: &[u8]) {
        let is_empty = || resp::is_null(reply) || matches!(reply, b"*0\r\n" | b"~0\r\n");
        if traits.coordinates == Coordinates::Yes || (traits.coordinates == Coordinates::UnlessEmpty && !is_empty()) {
            self.floor.raise(self.now, link);
        }
        if traits.unnamed_keys
            && let Some(floor) = self.write_floors.get_mut(usize::from(node))
        {
            floor.raise(self.now, link);
        }
    }

    /// Every invalidation enters here. One that `pushed_by` a link is older than that link's unanswered fetches.
    #[inline]
    pub(super) fn invalidate(&mut self, key: KeyHash, pushed_by: Option<LinkId>) {
        self.tell_keeper(key);
        self.guards.watches.ring(key);
        let (fetches, links) = (&self.fetches, &self.links);
        let is_later = |fetch: u32| {
            let fetch = &fetches[fetch as usize];
            pushed_by == Some(fetch.link) && links[fetch.link].pipeline.answered() <= fetch.first
        };
        let dropped = self.cache.invalidate(key, self.now, is_later);
        if dropped > 0 {
            self.counts.invalidations.inc_by(dropped);
        }
    }

    /// Drops every entry.
    pub fn purge(&mut self) {
        self.cache.flush();
        self.guards.watches.ring_all();
        self.guards.stale = Default::default();
        self.identities.iter_mut().for_each(|(_, identity)| identity.sharing = Default::default());
        self.metrics.flushes.inc();
    }
}
