//! Each node's state, for an operator.

use std::collections::HashMap;

use super::Engine;
use super::link::{Link, LinkState};
use crate::upstream::{DialError, Node, NodeId, SLOTS};

pub struct NodeReport {
    pub address: String,
    pub is_replica: bool,
    /// In a Cluster, how many it owns.
    pub slots: Option<usize>,
    pub state: NodeState,
    /// Links that are connected, and the requests on them that await a reply.
    pub links: usize,
    pub in_flight: u64,
}

/// The best state of any of a node's links, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeState {
    Up,
    /// It takes no client that gives no AUTH.
    WantsAuth,
    Refused,
    /// With the cause.
    Down(String),
    Connecting,
    /// No command has needed a link to it.
    Unused,
}

impl Engine {
    /// Masters first.
    pub fn nodes(&self) -> Vec<NodeReport> {
        let mut slots = HashMap::<NodeId, usize>::new();
        if self.topology.is_cluster() {
            (0..SLOTS as u16).for_each(|slot| *slots.entry(self.topology.owner(slot)).or_default() += 1);
        }
        let report = |(id, node): (NodeId, &Node)| {
            let links = self.links.iter().map(|(_, link)| link).filter(|link| link.node.id == id && !link.retired);
            let links: Vec<_> = links.collect();
            let endpoint = links.iter().find_map(|link| link.endpoint.as_ref()).or(node.endpoints.first());
            NodeReport {
                address: endpoint.unwrap_or(&self.config.upstream.url.endpoints[0]).to_string(),
                is_replica: node.master.is_some(),
                slots: slots.get(&id).copied(),
                state: links.iter().map(|link| state(link)).min().unwrap_or(NodeState::Unused),
                links: links.iter().filter(|link| link.is_up()).count(),
                in_flight: links.iter().map(|link| link.pipeline.queued() - link.pipeline.answered()).sum(),
            }
        };
        let mut nodes: Vec<_> = self.topology.nodes().map(report).collect();
        nodes.sort_by(|a, b| (a.is_replica, &a.address).cmp(&(b.is_replica, &b.address)));
        nodes
    }
}

fn state(link: &Link) -> NodeState {
    match &link.state {
        LinkState::Up => NodeState::Up,
        LinkState::Connecting => NodeState::Connecting,
        LinkState::Down(error) if error.wants_auth() => NodeState::WantsAuth,
        LinkState::Down(DialError::Refused(_)) => NodeState::Refused,
        LinkState::Down(DialError::Unreachable { cause, .. }) => NodeState::Down(cause.clone()),
    }
}
