//! The nodes behind the sidecar, and which one owns each slot. A standalone server is one node that owns them all.

use std::cell::OnceCell;
use std::sync::LazyLock;

use slab::Slab;

use crate::config::Endpoint;
use crate::resp;

pub const SLOTS: usize = 16384;

pub type NodeId = u16;

/// A node as it was at some moment. It no longer matches once the node is gone or has lost its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeRef {
    pub id: NodeId,
    serial: u32,
}

#[derive(Debug)]
pub struct Node {
    serial: u32,
    /// More than one only for the seeds, and none until the sentinels have named a master.
    pub endpoints: Vec<Endpoint>,
    /// The node that this one is a replica of.
    pub master: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// No server has answered yet.
    Unknown,
    Single,
    Cluster,
}

/// A master, its replicas and its slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    pub master: Endpoint,
    pub replicas: Vec<Endpoint>,
    pub slots: Vec<std::ops::RangeInclusive<u16>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Redirect {
    Moved(u16, Endpoint),
    Ask(u16, Endpoint),
    TryAgain,
}

/// What an update changed.
#[derive(Default)]
pub struct Change {
    pub retired: Vec<NodeId>,
    pub moved: Vec<u16>,
}

pub struct Topology {
    pub layout: Layout,
    /// Rises whenever a command could be routed differently than before.
    pub epoch: u32,
    nodes: Slab<Node>,
    /// By slot, in a Cluster.
    owners: Vec<NodeId>,
    /// Derived from `owners` when first needed.
    shards: OnceCell<Vec<(NodeId, u16)>>,
    serials: u32,
}

#[inline]
pub fn slot_of(key: &[u8]) -> u16 {
    redis_protocol::redis_keyslot(key)
}

impl Topology {
    /// The node of the configured addresses. In a Cluster it gets only the slots that nobody owns.
    pub const SEED: NodeId = 0;

    pub fn new(seeds: Vec<Endpoint>) -> Self {
        let mut topology = Self {
            layout: Layout::Unknown,
            epoch: 0,
            nodes: Slab::new(),
            owners: Vec::new(),
            shards: OnceCell::new(),
            serials: 0,
        };
        topology.add(seeds, None);
        topology
    }

    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.layout == Layout::Cluster
    }

    #[inline]
    pub fn owner(&self, slot: u16) -> NodeId {
        self.owners.get(usize::from(slot)).copied().unwrap_or(Self::SEED)
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.into())
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> + Clone {
        self.nodes
            .iter()
            .map(|(id, node)| (id as NodeId, node))
            .filter(|&(id, _)| id != Self::SEED || !self.is_cluster())
    }

    pub fn reference(&self, id: NodeId) -> Option<NodeRef> {
        self.node(id).map(|node| NodeRef { id, serial: node.serial })
    }

    pub fn is_current(&self, node: NodeRef) -> bool {
        self.reference(node.id) == Some(node)
    }

    /// Each master with its first slot, in the order of those, which every sidecar agrees on.
    pub fn shards(&self) -> &[(NodeId, u16)] {
        self.shards.get_or_init(|| {
            let mut shards: Vec<(NodeId, u16)> = Vec::new();
            for (slot, &owner) in self.owners.iter().enumerate() {
                if owner != Self::SEED && !shards.iter().rev().any(|&(master, _)| master == owner) {
                    shards.push((owner, slot as u16));
                }
            }
            if shards.is_empty() { vec![(Self::SEED, 0)] } else { shards }
        })
    }

    pub fn masters(&self) -> Vec<NodeId> {
        self.shards().iter().map(|&(master, _)| master).collect()
    }

    /// Whether these are the masters, in any order.
    pub fn has_masters(&self, nodes: &[NodeId]) -> bool {
        let masters = self.masters();
        masters.len() == nodes.len() && nodes.iter().all(|node| masters.contains(node))
    }

    pub fn replicas(&self, master: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        self.nodes().filter(move |(_, node)| node.master == Some(master)).map(|(id, _)| id)
    }

    /// The master at an address that a redirect gave. It is added if it is new.
    pub fn master_at(&mut self, endpoint: Endpoint) -> NodeId {
        self.find(&endpoint, None).unwrap_or_else(|| self.add(vec![endpoint], None))
    }

    /// Returns whether the slot had another owner.
    pub fn assign(&mut self, slot: u16, owner: NodeId) -> bool {
        let moved = std::mem::replace(&mut self.owners[usize::from(slot)], owner) != owner;
        if moved {
            (self.epoch, self.shards) = (self.epoch.wrapping_add(1), OnceCell::new());
        }
        moved
    }

    /// Adopts a Cluster's own description. A node whose role changed is retired and comes back as a new one.
    pub fn update_cluster(&mut self, shards: &[Shard]) -> Change {
        self.layout = Layout::Cluster;
        self.owners.resize(SLOTS, Self::SEED);
        let (mut owners, mut current) = (vec![Self::SEED; SLOTS], vec![Self::SEED]);
        for shard in shards {
            let master = self.master_at(shard.master.clone());
            shard.slots.iter().cloned().flatten().for_each(|slot| owners[usize::from(slot)] = master);
            current.push(master);
            current.extend(self.place_replicas(master, &shard.replicas));
        }
        let moved = (0..SLOTS as u16).filter(|&slot| self.assign(slot, owners[usize::from(slot)])).collect();
        Change { retired: self.retain(&current), moved }
    }

    /// Adopts the sentinels' description of their one shard.
    pub fn update_single(&mut self, master: Endpoint, replicas: &[Endpoint]) -> Change {
        let mut current = self.place_replicas(Self::SEED, replicas);
        current.push(Self::SEED);
        let mut retired = self.retain(&current);
        if self.nodes[Self::SEED.into()].endpoints != [master.clone()] {
            self.nodes[Self::SEED.into()].endpoints = vec![master];
            self.renew(Self::SEED);
            retired.push(Self::SEED);
        }
        Change { retired, moved: Vec::new() }
    }

    /// Makes every reference to a node out of date.
    pub fn renew(&mut self, id: NodeId) {
        self.serials += 1;
        self.nodes[id.into()].serial = self.serials;
    }

    fn place_replicas(&mut self, master: NodeId, replicas: &[Endpoint]) -> Vec<NodeId> {
        let place =
            |at: &Endpoint| self.find(at, Some(master)).unwrap_or_else(|| self.add(vec![at.clone()], Some(master)));
        replicas.iter().map(place).collect()
    }

    fn retain(&mut self, current: &[NodeId]) -> Vec<NodeId> {
        let retired: Vec<_> = self.nodes().map(|(id, _)| id).filter(|id| !current.contains(id)).collect();
        retired.iter().for_each(|&id| _ = self.nodes.remove(id.into()));
        self.epoch += u32::from(!retired.is_empty());
        retired
    }

    fn find(&self, endpoint: &Endpoint, master: Option<NodeId>) -> Option<NodeId> {
        let fits = |node: &Node| node.master == master && node.endpoints.first() == Some(endpoint);
        self.nodes().find(|(_, node)| fits(node)).map(|(id, _)| id)
    }

    fn add(&mut self, endpoints: Vec<Endpoint>, master: Option<NodeId>) -> NodeId {
        self.serials += 1;
        self.nodes.insert(Node { serial: self.serials, endpoints, master }) as NodeId
    }
}

impl Redirect {
    /// Reads an error of the node at `from`, whose host stands in for an empty one.
    pub fn parse(reply: &[u8], from: &Endpoint) -> Option<Self> {
        if reply.starts_with(b"-TRYAGAIN Multiple keys request") {
            return Some(Self::TryAgain);
        }
        let (kind, rest) = str::from_utf8(resp::text(reply)).ok().filter(|_| resp::is_error(reply))?.split_once(' ')?;
        let redirect = match kind {
            "MOVED" => Self::Moved,
            "ASK" => Self::Ask,
            _ => return None,
        };
        let (slot, address) = rest.split_once(' ')?;
        let (host, port) = address.rsplit_once(':')?;
        let host = if host.is_empty() { &from.host } else { host };
        let slot = slot.parse().ok().filter(|&slot| usize::from(slot) < SLOTS)?;
        Some(redirect(slot, Endpoint { host: host.into(), port: port.parse().ok()? }))
    }
}

/// A hash tag that falls in a slot: the least decimal number that does. Keys in Redis are named with it.
pub fn tag_for(slot: u16) -> &'static str {
    static TAGS: LazyLock<Vec<Box<str>>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![Box::<str>::default(); SLOTS], SLOTS);
        for tag in (0u32..).map(|number| number.to_string()) {
            let place = &mut tags[usize::from(slot_of(tag.as_bytes()))];
            if place.is_empty() {
                (*place, missing) = (tag.into(), missing - 1);
            }
            if missing == 0 {
                break;
            }
        }
        tags
    });
    &TAGS[usize::from(slot)]
}
