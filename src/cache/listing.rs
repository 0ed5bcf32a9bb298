//! When moka learns of an entry. Listing one costs more than filling it, so that waits until the cache is half full.
//! From there on, the entries that moka does not know never outweigh the room that is left.

use hashbrown::HashTable;

use super::Entry;
use super::policy::Policy;

#[derive(Default)]
pub struct Unlisted {
    weight: u64,
    /// The bucket at which the search for them stands.
    cursor: usize,
}

impl Unlisted {
    /// Follows the fill of an entry whose weight was `before`.
    pub fn fill(&mut self, entry: &mut Entry, before: u64, is_half_full: bool, policy: &mut Policy) {
        if !entry.is_listed {
            self.weight = self.weight + entry.weight() - before;
        }
        if entry.is_listed || is_half_full {
            self.list(entry, policy);
        }
    }

    /// Lists entries until the rest fit in `room`.
    pub fn limit_to(&mut self, room: u64, entries: &mut HashTable<Entry>, policy: &mut Policy) {
        while self.weight > room {
            self.cursor = (self.cursor + 1) % entries.num_buckets();
            if let Some(entry) = entries.get_bucket_mut(self.cursor).filter(|e| !e.is_listed && e.weight() > 0) {
                self.list(entry, policy);
            }
        }
    }

    fn list(&mut self, entry: &mut Entry, policy: &mut Policy) {
        self.remove(entry);
        entry.is_listed = true;
        policy.insert(entry.hash, entry.weight());
    }

    pub fn remove(&mut self, entry: &Entry) {
        self.weight -= if entry.is_listed { 0 } else { entry.weight() };
    }
}
