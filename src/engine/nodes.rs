//! Each node's state, for an operator.

use super::Engine;
use super::identity::OWN;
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

/// A node has the first of these that any of its links has.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeState {
    /// It refuses the sidecar's own login.
    Refused,
    Up,
    /// It serves only clients that give a valid AUTH.
    WantsAuth,
    /// With the cause.
    Down(String),
    Connecting,
    /// No command has needed a link to it.
    Unused,
}

impl Engine {
    /// Masters first.
    pub fn nodes(&self) -> Vec<NodeReport> {
        let mut slots = vec![0; self.topology.nodes().map(|(id, _)| usize::from(id) + 1).max().unwrap_or(1)];
        if self.topology.is_cluster() {
            (0..SLOTS as u16).for_each(|slot| slots[usize::from(self.topology.owner(slot))] += 1);
        }
        let report = |(id, node): (NodeId, &Node)| {
            let links = self.links.iter().map(|(_, link)| link).filter(|link| link.node.id == id && !link.retired);
            let links: Vec<_> = links.collect();
            let endpoint = links.iter().find_map(|link| link.endpoint.as_ref()).or(node.endpoints.first());
            NodeReport {
                address: endpoint.unwrap_or(&self.config.upstream.url.endpoints[0]).to_string(),
                is_replica: node.master.is_some(),
                slots: Some(slots[usize::from(id)]).filter(|&count| count > 0),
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

impl Link {
    /// Having no password for a server that wants one is no fault: the clients may hold it.
    pub fn is_own_login_refused(&self) -> bool {
        let is_refused = matches!(&self.state, LinkState::Down(error @ DialError::Refused(_)) if !error.wants_auth());
        is_refused && self.identity == OWN && !self.retired
    }
}

fn state(link: &Link) -> NodeState {
    match &link.state {
        LinkState::Up => NodeState::Up,
        LinkState::Connecting => NodeState::Connecting,
        LinkState::Down(DialError::Refused(_)) if link.is_own_login_refused() => NodeState::Refused,
        LinkState::Down(DialError::Refused(_)) => NodeState::WantsAuth,
        LinkState::Down(DialError::Unreachable { cause, .. }) => NodeState::Down(cause.clone()),
    }
}
