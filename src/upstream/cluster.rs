//! Reads what a Cluster says of itself.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use foldhash::quality::FixedState;

use super::{SLOTS, Shard};
use crate::config::Endpoint;
use crate::resp;

/// Reads a reply to CLUSTER SLOTS from the node at `from`. `None` if it assigns no slot, or makes no sense.
pub fn shards(slots_reply: &[u8], from: &Endpoint) -> Option<Vec<Shard>> {
    let mut shards: Vec<Shard> = Vec::new();
    for row in resp::elements(slots_reply) {
        let mut fields = resp::elements(row);
        let slots = slot_range(fields.next()?, fields.next()?)?;
        let Some(master) = endpoint(fields.next()?, from) else { continue };
        match shards.iter_mut().find(|shard| shard.master == master) {
            Some(shard) => shard.slots.push(slots),
            None => {
                let replicas = fields.filter_map(|node| endpoint(node, from)).collect();
                shards.push(Shard { master, replicas, slots: vec![slots] });
            }
        }
    }
    (!shards.is_empty()).then_some(shards)
}

fn slot_range(first: &[u8], last: &[u8]) -> Option<RangeInclusive<u16>> {
    let slot = |frame| u16::try_from(resp::integer(frame)?).ok().filter(|&slot| usize::from(slot) < SLOTS);
    Some(slot(first)?..=slot(last)?).filter(|range| !range.is_empty())
}

/// `None` for a node that cannot be dialed: `?` stands for a host name that was never announced.
fn endpoint(node: &[u8], from: &Endpoint) -> Option<Endpoint> {
    let mut fields = resp::elements(node);
    let host = match fields.next()? {
        host if resp::is_null(host) || resp::text(host).is_empty() => &from.host,
        host => str::from_utf8(resp::text(host)).ok().filter(|&host| host != "?")?,
    };
    let port = u16::try_from(resp::integer(fields.next()?)?).ok().filter(|&port| port != 0)?;
    Some(Endpoint { host: host.into(), port })
}

/// Digests a reply to CLUSTER NODES. Nodes that agree on addresses, roles, failures and slots give the same number.
pub fn fingerprint(nodes_reply: &[u8]) -> u64 {
    let text = String::from_utf8_lossy(resp::text(nodes_reply));
    text.lines().filter_map(digest_node).fold(0, u64::wrapping_add)
}

/// The slots that a node is handing over, which its own reply to CLUSTER NODES lists as `[slot->-id]`.
pub fn leaving(nodes_reply: &[u8]) -> impl Iterator<Item = u16> {
    let slot = |word| str::from_utf8(word).ok()?.strip_prefix('[')?.split_once("->-")?.0.parse().ok();
    resp::text(nodes_reply).split(u8::is_ascii_whitespace).filter_map(slot).filter(|&slot| usize::from(slot) < SLOTS)
}

/// A line is `id address flags master ping-sent pong-received epoch link-state slots...`.
fn digest_node(line: &str) -> Option<u64> {
    let fields: Vec<_> = line.split_ascii_whitespace().collect();
    let [id, address, flags, master, _, _, _, _, slots @ ..] = &fields[..] else { return None };
    let has = |flag| flags.split(',').any(|given| given == flag);
    // A handshake, a suspicion (`fail?`) and a slot in transit (`[slot->-id]`) are each known to one node only.
    if has("handshake") {
        return None;
    }
    let slots: Vec<_> = slots.iter().filter(|slots| !slots.starts_with('[')).collect();
    // After `ip:port@bus-port` and the host name come fields that nodes of different versions list differently.
    let mut address = address.split(',');
    let address = (address.next(), address.next().unwrap_or_default());
    Some(FixedState::default().hash_one((id, address, ["master", "slave", "fail"].map(has), master, slots)))
}

#[cfg(test)]
mod tests;
