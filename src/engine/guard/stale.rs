//! `serve_stale`: entries that are set aside when their link fails or their rule degrades.
//! They never hit. A read that Redis can't answer gets one, within the key's own TTL.

use std::collections::HashMap;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::cache::{Entry, KeyHash};
use crate::clock::Time;
use crate::command::Command;
use crate::engine::link::LinkId;
use crate::engine::{Engine, QueueId, UNSETTLED};
use crate::resp;

/// By the hash of their key, each with the time until which it may be served.
type Shelf = HashMap<u64, SmallVec<(Entry, Time), 1>>;

/// By the link that failed, or `None` for those whose rule degrades. Together they fit in `cache.max_memory`.
#[derive(Default)]
pub(in crate::engine) struct Stale(HashMap<Option<LinkId>, Shelf>);

/// Whether an error says that Redis can't serve now, rather than that the command or the client is at fault.
pub fn is_unavailable(reply: &[u8]) -> bool {
    let signs = ["-ERR nearcache: upstream ", "-LOADING ", "-CLUSTERDOWN ", "-MASTERDOWN ", "-BUSY "];
    reply == UNSETTLED || signs.iter().any(|sign| reply.starts_with(sign.as_bytes()))
}

impl Stale {
    /// For a write through this sidecar, even one that fails: the application knows of a newer value.
    #[inline]
    pub fn forget(&mut self, key: KeyHash) {
        if !self.0.is_empty() {
            self.0.values_mut().for_each(|shelf| _ = shelf.remove(&key.0));
        }
    }

    /// For a link that fills entries again.
    pub(super) fn forget_link(&mut self, link: LinkId) {
        self.0.remove(&Some(link));
    }

    pub fn retain(&mut self, keep: impl Fn(&Entry, Time) -> bool) {
        for shelf in self.0.values_mut() {
            shelf.retain(|_, kept| {
                kept.retain(|(entry, until)| keep(entry, *until));
                !kept.is_empty()
            });
        }
        self.0.retain(|_, shelf| !shelf.is_empty());
    }
}

impl Engine {
    /// Comes before a link's entries are flushed, or can no longer be proved.
    pub(in crate::engine) fn keep_stale(&mut self, link: LinkId) {
        self.set_aside(Some(link));
    }

    /// Drops every entry, for rules that have changed. The stale ones stay, and those of degraded rules join them.
    pub(in crate::engine) fn purge_for_rules(&mut self) {
        if !self.config.rules.iter().any(|rule| rule.degrade) {
            self.guards.stale.0.remove(&None);
        }
        self.set_aside(None);
        let stale = std::mem::take(&mut self.guards.stale);
        self.purge();
        self.guards.stale = stale;
    }

    fn set_aside(&mut self, link: Option<LinkId>) {
        if self.config.rules.iter().all(|rule| rule.serve_stale.is_zero()) {
            return;
        }
        let kept = self.guards.stale.0.values().flat_map(Shelf::values).flatten();
        let mut room = self.config.cache.max_memory.saturating_sub(kept.map(|(entry, _)| entry.weight()).sum());
        let shelf = self.guards.stale.0.entry(link).or_default();
        for entry in self.cache.standing(self.now).filter(|entry| entry.keys().count() == 1) {
            let Some(rule) = self.rules.find(resp::text(entry.read().1)) else { continue };
            let is_meant = link.map_or(rule.degrade, |link| entry.origin.link as usize == link);
            if is_meant && !rule.serve_stale.is_zero() && entry.weight() <= room {
                room -= entry.weight();
                let kept = shelf.entry(entry.keys().next().map_or(0, |key| key.0)).or_default();
                // One that was set aside earlier in the same outage keeps its time.
                if !kept.iter().any(|(known, _)| known.read() == entry.read() && known.deadline == entry.deadline) {
                    kept.retain(|(known, _)| known.read() != entry.read());
                    kept.push((entry.clone(), entry.expires().min(self.now + rule.serve_stale)));
                }
            }
        }
    }

    /// The latest reply that this client's identity got to a read.
    pub fn stale_reply(&self, id: QueueId, command: Command) -> Option<Bytes> {
        let read = self.identify(id, command);
        let standing = self.cache.find(read).map(|(_, entry)| entry);
        let standing =
            standing.filter(|entry| entry.deadline > self.now && self.links[entry.origin.link as usize].is_up());
        let key = self.cache.key(command.keys().next()?);
        let kept = self.guards.stale.0.values().filter_map(|shelf| shelf.get(&key.0)).flatten();
        let kept = kept.filter(|(entry, until)| entry.answers(read) && *until > self.now).map(|(entry, _)| entry);
        Some(standing.or(kept.max_by_key(|entry| entry.deadline))?.reply().into_bytes())
    }
}
