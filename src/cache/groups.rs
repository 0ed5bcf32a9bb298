//! The reads that depend on each key, so that one invalidation finds them all.

use foldhash::fast::FixedState;
use hashbrown::hash_table::Entry;
use hashbrown::{HashSet, HashTable};
use smallvec::SmallVec;

use super::KeyHash;

#[derive(Default)]
pub struct Groups(HashTable<Group>);

struct Group {
    key: u64,
    reads: Reads,
}

enum Reads {
    One(u64),
    /// Boxed, since most groups have one read and a set in place would triple their size.
    Many(Box<HashSet<u64, FixedState>>),
}

impl Groups {
    pub fn add(&mut self, KeyHash(key): KeyHash, read: u64) {
        match self.0.entry(key, |group| group.key == key, |group| group.key) {
            Entry::Vacant(vacant) => _ = vacant.insert(Group { key, reads: Reads::One(read) }),
            Entry::Occupied(mut group) => match &mut group.get_mut().reads {
                Reads::Many(reads) => _ = reads.insert(read),
                &mut Reads::One(first) => {
                    let mut reads = HashSet::default();
                    reads.extend([first, read]);
                    group.get_mut().reads = Reads::Many(Box::new(reads));
                }
            },
        }
    }

    pub fn remove(&mut self, KeyHash(key): KeyHash, read: u64) {
        let Ok(mut group) = self.0.find_entry(key, |group| group.key == key) else { return };
        let emptied = match &mut group.get_mut().reads {
            Reads::One(only) => *only == read,
            Reads::Many(reads) => {
                reads.remove(&read);
                if reads.len() < reads.capacity() / 8 {
                    reads.shrink_to_fit();
                }
                reads.is_empty()
            }
        };
        if emptied {
            group.remove();
        }
    }

    #[inline]
    pub fn members(&self, KeyHash(key): KeyHash) -> SmallVec<u64, 2> {
        match self.0.find(key, |group| group.key == key).map(|group| &group.reads) {
            None => SmallVec::new(),
            Some(Reads::One(only)) => SmallVec::from([*only]),
            Some(Reads::Many(reads)) => reads.iter().copied().collect(),
        }
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to(self.0.len() * 2, |group| group.key);
    }
}
