//! Hot-key copies in a Cluster: which keys have them, and reading them in place of the real key.
//! A copy is never older than `cache.copy_lifetime`, so a sidecar that has written avoids them for that long.

mod keeper;

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;

pub(super) use self::keeper::keep;
use super::identity::OWN;
use super::link::{Expect, LinkId};
use super::queue::{OpRef, State};
use super::{Engine, OWN_PREFIX};
use crate::cache::KeyHash;
use crate::clock::Time;
use crate::command::Command;
use crate::config::Consistency;
use crate::resp::{self, Encode};
use crate::upstream::{NodeId, slot_of, tag_for};

const MAX_PROMOTED: usize = 64;
/// Past this many recent writes, all copies are avoided instead.
const MAX_WRITTEN: usize = 1 << 20;
/// A key is demoted once it has been under half its threshold for this long.
const COOLING: Duration = Duration::from_secs(5);
/// After this many reads in a row found no copy, copies are left alone for a tick.
const MAX_FALLBACKS: u8 = 16;
/// A link that has been silent for this many ticks gets no reads of copies, and gives up those that it has.
pub(super) const MAX_SILENCE: u32 = 3;

/// What a write of this sidecar's may have changed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Written {
    Key(KeyHash),
    Slot(u16),
    Anything,
}

#[derive(Default)]
pub(super) struct Copies {
    /// Whether some rule asks for them.
    pub enabled: bool,
    promoted: HashMap<KeyHash, Promoted>,
    written: HashMap<Written, Time>,
    /// Keys whose keeper tasks are yet to start.
    pub unstarted: Vec<(Bytes, u32)>,
}

struct Promoted {
    key: Bytes,
    serial: u32,
    slot: u16,
    /// Where the copies are, by the topology of the last tick.
    places: Vec<(NodeId, Bytes)>,
    epoch: u32,
    hot_at: Time,
    fallbacks: u8,
    changed: std::sync::Arc<tokio::sync::Notify>,
}

/// The first hash tag in a name decides its slot, so the key's own has no say.
pub(super) fn stored_name(kind: &str, slot: u16, key: &[u8]) -> Bytes {
    [OWN_PREFIX, kind.as_bytes(), b":1:{", tag_for(slot).as_bytes(), b"}:", key].concat().into()
}

/// Whether a missing key would have given this reply.
fn is_blank(reply: &[u8]) -> bool {
    match reply[0] {
        b'*' | b'~' | b'%' => resp::elements(reply).all(is_blank),
        _ => resp::is_null(reply) || matches!(reply, b":0\r\n" | b":-1\r\n" | b"$0\r\n\r\n" | b"+none\r\n"),
    }
}

impl Engine {
    /// Promotes and demotes keys. It runs at each tick.
    pub(super) fn review_copies(&mut self) {
        self.copies.enabled = self.topology.is_cluster() && self.config.rules.iter().any(|rule| rule.copies > 0);
        let rows = if self.copies.enabled { self.hot.hottest(self.now) } else { Vec::new() };
        for row in rows.into_iter().filter(|row| row.identity == OWN) {
            let Some(rule) = self.rules.find(&row.key).filter(|rule| rule.copies > 0) else { continue };
            let (hash, threshold) = (self.cache.key(&row.key), rule.hot_above as f64);
            let has_room = self.copies.promoted.len() < MAX_PROMOTED;
            match self.copies.promoted.get_mut(&hash) {
                Some(promoted) if row.rate >= threshold / 2.0 => promoted.hot_at = self.now,
                None if row.rate >= threshold && has_room => self.promote(hash, row.key),
                _ => {}
            }
        }
        let mut promoted = std::mem::take(&mut self.copies.promoted);
        promoted.retain(|_, promoted| {
            let count = self.rules.find(&promoted.key).map_or(0, |rule| rule.copies);
            if promoted.epoch != self.topology.epoch || promoted.places.len() != count {
                (promoted.places, promoted.epoch) = (self.places(&promoted.key, count), self.topology.epoch);
            }
            promoted.fallbacks = promoted.fallbacks.min(MAX_FALLBACKS - 2);
            count > 0 && promoted.hot_at + COOLING > self.now
        });
        self.metrics.copy_keys.set(promoted.len() as i64);
        self.copies.promoted = promoted;
    }

    fn promote(&mut self, hash: KeyHash, key: Bytes) {
        let (serial, slot, epoch) = (self.next_serial(), slot_of(&key), self.topology.epoch);
        let (places, changed) = Default::default();
        self.copies.unstarted.push((key.clone(), serial));
        self.copies
            .promoted
            .insert(hash, Promoted { key, serial, slot, places, epoch, hot_at: self.now, fallbacks: 0, changed });
        self.metrics.copy_promotions.inc();
        self.wakers.extend(self.upkeep.waker.take());
    }

    /// One copy in the first slot of each of `count` shards, from the key's own on. Every sidecar finds the same.
    fn places(&self, key: &[u8], count: usize) -> Vec<(NodeId, Bytes)> {
        let shards = self.topology.shards();
        let start = shards.iter().position(|&(master, _)| master == self.topology.owner(slot_of(key))).unwrap_or(0);
        let chosen = shards.iter().cycle().skip(start).take(count.min(shards.len()));
        chosen.map(|&(master, slot)| (master, stored_name("copy", slot, key))).collect()
    }

    /// What a command writes, as far as copies are concerned. A script is held to the slot of the keys that it names.
    pub(super) fn written_by(&self, command: Command, unnamed_keys: bool) -> Vec<Written> {
        if unnamed_keys {
            return vec![command.keys().next().map_or(Written::Anything, |key| Written::Slot(slot_of(key)))];
        }
        let has_copies = |key: &&[u8]| self.rules.find(key).is_some_and(|rule| rule.copies > 0);
        command.keys().filter(has_copies).map(|key| Written::Key(self.cache.key(key))).collect()
    }

    pub(super) fn avoid_copies(&mut self, written: Written) {
        // The margin is for clocks that disagree.
        let until = self.now + self.config.cache.copy_lifetime.mul_f32(1.25);
        self.copies
            .written
            .insert(if self.copies.written.len() < MAX_WRITTEN { written } else { Written::Anything }, until);
    }

    pub(super) fn forget_old_writes(&mut self) {
        self.copies.written.retain(|_, until| *until > self.now);
        self.copies.written.shrink_to(2 * self.copies.written.len());
    }

    #[inline]
    pub(super) fn tell_keeper(&self, key: KeyHash) {
        if self.copies.enabled
            && let Some(promoted) = self.copies.promoted.get(&key)
        {
            promoted.changed.notify_one();
        }
    }

    /// Sends a read to a copy of its key, and returns whether it did.
    pub(super) fn read_copy(&mut self, op: OpRef, command: Command) -> bool {
        let (queue, request) = (&self.queues[op.queue as usize], command.request);
        let (key, hash) = (request.arg(1), self.cache.key(request.arg(1)));
        let Some(promoted) = self.copies.promoted.get(&hash).filter(|promoted| promoted.key == key) else {
            return false;
        };
        let was_written = |written| self.copies.written.get(&written).is_some_and(|&until| until > self.now);
        let level = self.rules.find(key).and_then(|rule| rule.consistency).unwrap_or(self.config.cache.consistency);
        if queue.identity != OWN
            || queue.bypass
            || self.config.cache.shadow
            || queue.tally.writes > 0
            || level == Consistency::Strict
            || !command.key_positions().eq([1])
            || promoted.places.is_empty()
            || promoted.epoch != self.topology.epoch
            || promoted.fallbacks >= MAX_FALLBACKS
            || [Written::Key(hash), Written::Slot(promoted.slot), Written::Anything].into_iter().any(was_written)
        {
            return false;
        }
        let (node, name) = promoted.places[self.random.usize(..promoted.places.len())].clone();
        let link = self.link_to(OWN, node);
        if !self.links[link].is_up() || self.links[link].silence >= MAX_SILENCE {
            return false;
        }
        let queue = &mut self.queues[op.queue as usize];
        queue.set_state(op.number, State::Tentative);
        queue.tally.lane = None;
        let out = self.enqueue(link, Expect::Copy(op, hash));
        out.array(request.count())
            .bulk(request.arg(0))
            .bulk(&name)
            .extend_from_slice(request.encoded(2..request.count()));
        true
    }

    /// Returns whether the reply stands. If not, the real key is read.
    pub(super) fn copy_answered(&mut self, link: LinkId, op: OpRef, key: KeyHash, reply: &[u8]) -> bool {
        let stands = !resp::is_error(reply) && !is_blank(reply);
        if let Some(promoted) = self.copies.promoted.get_mut(&key) {
            promoted.fallbacks = if stands { 0 } else { promoted.fallbacks.saturating_add(1) };
        }
        if stands {
            self.links[link].counts.iter().for_each(|counts| counts.copy_reads.inc());
        } else {
            self.redirect(link, None, reply);
            self.read_real_key(op);
        }
        stands
    }

    /// Takes the reads of copies back from a link that has fallen silent.
    pub(super) fn recall_copy_reads(&mut self, link: LinkId) {
        let take = |expected: &mut Expect| match *expected {
            Expect::Copy(op, _) => Some((op, *expected = Expect::Nothing).0),
            _ => None,
        };
        let recalled: Vec<_> = self.links[link].pipeline.unanswered().filter_map(take).collect();
        recalled.into_iter().for_each(|op| self.read_real_key(op));
    }

    fn read_real_key(&mut self, op: OpRef) {
        self.metrics.copy_fallbacks.inc();
        if let Some((request, link)) = self.reopen(op) {
            self.forward(op, link, request.view().raw(), 1);
            self.settle(op.queue as usize);
        }
    }
}
