//! Shows live traffic to the finder of hot and big keys, and lists what it found.

use bytes::Bytes;

use super::{Engine, QueueId};
use crate::command::{Command, Keys, Kind, MGET};
use crate::hot::BIG;
use crate::resp;
use crate::upstream::{Login, slot_of};

/// A hot or big key.
pub struct Notable {
    pub key: Bytes,
    /// Who was seen using it.
    pub login: Login,
    pub shard: String,
    /// Reads a second, or bytes.
    pub amount: f64,
    pub hit_ratio: f64,
}

impl Engine {
    #[inline]
    pub(super) fn note_read(&mut self, id: QueueId, command: Command, hit: bool) {
        if self.hot.tick() {
            self.sample(id, command, hit);
        }
    }

    #[cold]
    fn sample(&mut self, id: QueueId, command: Command, hit: bool) {
        let queue = &self.queues[id];
        if !queue.is_own {
            command.keys().for_each(|key| self.hot.record(queue.identity, key, hit, self.now));
        }
    }

    #[inline]
    pub fn note_write(&mut self, id: QueueId, command: Command) {
        if self.rules.has_guards() {
            self.count_jitter(command);
        }
        let request = command.request;
        if request.raw().len() >= BIG {
            match command.spec.keys {
                Keys::Pairs => {
                    let sizes = command.key_positions().map(|at| (request.arg(at), request.arg(at + 1).len()));
                    self.note_sizes(id, sizes);
                }
                Keys::One if command.kind.is_shared() => {
                    self.note_sizes(id, [(request.arg(1), request.args().skip(2).map(<[u8]>::len).sum())]);
                }
                _ => {}
            }
        } else if command.kind == Kind::Signal && matches!(command.spec.name, "del" | "unlink") {
            command.keys().for_each(|key| self.hot.forget_size(key));
        }
    }

    pub fn note_reply(&mut self, id: QueueId, command: Command, reply: &[u8]) {
        let size = |value: &[u8]| if value[0] == b'$' { resp::text(value).len() } else { value.len() };
        if command.spec.id == MGET.id {
            self.note_sizes(id, command.keys().zip(resp::elements(reply).map(size)));
        } else if command.spec.keys == Keys::One && command.kind.is_shared() {
            self.note_sizes(id, [(command.request.arg(1), size(reply))]);
        }
    }

    fn note_sizes<'a>(&mut self, id: QueueId, sizes: impl IntoIterator<Item = (&'a [u8], usize)>) {
        for (key, size) in sizes.into_iter().filter(|&(_, size)| size >= BIG && !self.queues[id].is_own) {
            self.hot.record_size(self.queues[id].identity, key, size, self.now);
        }
    }

    /// Hottest first.
    pub fn hot_keys(&self) -> Vec<Notable> {
        let rows = self.hot.hottest(self.now).into_iter();
        rows.filter_map(|row| self.notable(row.identity, row.key, row.rate, row.hit_ratio)).collect()
    }

    /// Biggest first.
    pub fn big_keys(&self) -> Vec<Notable> {
        self.hot
            .biggest()
            .into_iter()
            .filter_map(|row| self.notable(row.identity, row.key, row.size as f64, 0.0))
            .collect()
    }

    fn notable(&self, identity: u32, key: Bytes, amount: f64, hit_ratio: f64) -> Option<Notable> {
        let shard = self.topology.node(self.topology.owner(slot_of(&key)))?.endpoints.first()?.to_string();
        Some(Notable { key, login: self.identities.get(identity as usize)?.login.clone(), shard, amount, hit_ratio })
    }
}
