//! Where a command's keys are in a Cluster, and splitting the commands that may span slots.

use bytes::Bytes;

use super::effect::Traits;
use super::queue::{Op, Role};
use super::{Engine, QueueId};
use crate::command::Command;
use crate::resp::{self, Encode, OwnedRequest, Shape};
use crate::upstream::slot_of;

pub const CROSS_SLOT: &[u8] = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// There are no keys, or no slots.
    Anywhere,
    Slot {
        slot: u16,
        several_keys: bool,
    },
    Scattered,
}

/// How the replies of a command's parts become one.
pub(super) enum Merge {
    Sum,
    Ok,
    /// For each key, the part that holds its value.
    Values(Vec<u16>),
}

impl Merge {
    pub fn apply(&self, parts: &[Bytes]) -> Vec<u8> {
        let mut merged = Vec::new();
        match (parts.iter().find(|part| resp::is_error(part)), self) {
            (Some(error), _) => merged.extend_from_slice(error),
            (None, Self::Ok) => merged.extend_from_slice(resp::OK),
            (None, Self::Sum) => {
                _ = merged.header(b':', parts.iter().filter_map(|part| resp::integer(part)).sum::<i64>())
            }
            (None, Self::Values(sources)) => {
                let mut values: Vec<_> = parts.iter().map(|part| resp::elements(part)).collect();
                merged.array(sources.len());
                for &part in sources {
                    merged.extend_from_slice(values[usize::from(part)].next().unwrap_or(b"$-1\r\n"));
                }
            }
        }
        merged
    }
}

impl Engine {
    #[inline(always)]
    pub fn place<'a>(&self, commands: impl IntoIterator<Item = Command<'a>>) -> Placement {
        if !self.topology.is_cluster() {
            return Placement::Anywhere;
        }
        // Any node can refuse a command that lacks arguments.
        let mut keys = commands.into_iter().filter(|command| command.has_valid_arity()).flat_map(Command::keys);
        let Some(first) = keys.next() else { return Placement::Anywhere };
        let (slot, mut several_keys) = (slot_of(first), false);
        for key in keys.filter(|&key| key != first) {
            if slot_of(key) != slot {
                return Placement::Scattered;
            }
            several_keys = true;
        }
        Placement::Slot { slot, several_keys }
    }

    /// Sends one command for each slot. Nothing is sent unless all of them can be.
    pub(super) fn split(&mut self, id: QueueId, command: Command, traits: Traits) -> bool {
        let request = command.request;
        let (mut merge, width) = match command.spec.name {
            "mget" => (Merge::Values(vec![0; request.count() - 1]), 1),
            "del" | "unlink" | "exists" | "touch" => (Merge::Sum, 1),
            "mset" if request.count() % 2 == 1 => (Merge::Ok, 2),
            "mset" => {
                self.queues[id].reply(b"-ERR wrong number of arguments for 'mset' command\r\n".to_vec().into());
                return true;
            }
            _ => return self.refuse_cross_slot(id),
        };
        let mut keys: Vec<_> = command.key_positions().map(|at| (slot_of(request.arg(at)), at)).collect();
        keys.sort_unstable();
        let mut parts = Vec::new();
        for group in keys.chunk_by(|a, b| a.0 == b.0) {
            let slot = group[0].0;
            let node = self.node_for(id, slot, command, traits);
            match self.usable_link(id, node) {
                Ok(link) if self.may_follow(id, link, slot, traits) => parts.push((group, link)),
                Ok(_) => return false,
                Err(halt) => return halt.is_taken(),
            }
        }
        let (mut raw, mut parser) = (Vec::new(), resp::Parser::default());
        for (index, (group, link)) in parts.into_iter().enumerate() {
            raw.clear();
            raw.array(1 + group.len() * width).bulk(request.arg(0));
            for &(_, at) in group {
                raw.extend_from_slice(request.encoded(at..at + width));
                if let Merge::Values(sources) = &mut merge {
                    sources[at - 1] = index as u16;
                }
            }
            let op = Op::new(Role::Part, Traits { wide: group.len() > 1, ..traits }, Shape::Plain, group[0].0);
            self.start(id, op, Command::new(parser.canonical(&raw)), link);
        }
        self.queues[id].push_done(Role::Merge(Box::new(merge)), Bytes::new());
        true
    }
}

/// The requests of a block, or the one of any other op.
pub(super) fn requests(mut raw: Bytes) -> impl Iterator<Item = OwnedRequest> {
    std::iter::from_fn(move || {
        let request = (!raw.is_empty()).then(|| OwnedRequest::parse(raw.clone()))?;
        raw = raw.slice(request.view().raw().len()..);
        Some(request)
    })
}
