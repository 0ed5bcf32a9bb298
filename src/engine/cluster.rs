//! Keeps the topology current: from redirects, from asking a Cluster's nodes, and from the sentinels.
//! Hits never see a redirect, and a nil is not invalidated when its slot moves, so the nodes are asked every second.

use std::time::Duration;

use tracing::info;

use super::Engine;
use super::identity::OWN;
use super::link::{Expect, Link, LinkId};
use crate::config::Endpoint;
use crate::resp;
use crate::upstream::{Change, DialError, NodeId, NodeRef, Redirect, Shard, Topology, cluster};

/// A node is asked for this long after its last hit.
const DEMAND: Duration = Duration::from_secs(10);

impl Engine {
    /// Learns from a link's reply, if it is a redirect for `slot`. A script can return anything as an error.
    #[inline]
    pub(super) fn redirect(&mut self, link: LinkId, slot: Option<u16>, reply: &[u8]) -> Option<Redirect> {
        if reply[0] != b'-' || !self.topology.is_cluster() {
            return None;
        }
        let from = self.links[link].endpoint.clone()?;
        self.learn(&from, slot, reply)
    }

    /// Like `redirect`, for a reply on a pinned connection.
    pub fn pinned_redirect(&mut self, node: NodeId, reply: &[u8]) -> Option<Redirect> {
        let from = self.topology.node(node).filter(|_| self.topology.is_cluster())?.endpoints.first()?.clone();
        self.learn(&from, None, reply)
    }

    fn learn(&mut self, from: &Endpoint, expected: Option<u16>, reply: &[u8]) -> Option<Redirect> {
        let redirect = Redirect::parse(reply, from)?;
        let kind = match &redirect {
            Redirect::Moved(slot, _) | Redirect::Ask(slot, _) if expected.is_some_and(|it| it != *slot) => return None,
            Redirect::Moved(slot, endpoint) => {
                let owner = self.master_at(endpoint.clone());
                if self.topology.assign(*slot, owner.id) {
                    self.cache.flush_slot(*slot);
                    self.upkeep.doubts_topology = true;
                }
                "moved"
            }
            Redirect::Ask(slot, _) => {
                self.cache.flush_slot(*slot);
                "ask"
            }
            Redirect::TryAgain => "tryagain",
        };
        self.metrics.redirects.with_label_values(&[kind]).inc();
        Some(redirect)
    }

    pub fn master_at(&mut self, endpoint: Endpoint) -> NodeRef {
        let id = self.topology.master_at(endpoint);
        self.topology.reference(id).expect("the node was just found or added")
    }

    /// Asks each node whose entries are in demand or stand for missing keys, and one more in turn.
    /// A node hears first of its own slots, and alone knows which of them are leaving.
    pub(super) fn poll_nodes(&mut self) {
        // The seeds are needed only while no node can be reached.
        if self.links.iter().any(|(_, link)| link.is_up() && link.node.id != Topology::SEED && link.silence < 2) {
            self.links_where(|link| link.node.id == Topology::SEED).into_iter().for_each(|id| self.retire_link(id));
        }
        let mut asked = Vec::new();
        let matters = |link: &Link| (link.hit_at + DEMAND).max(link.holds_nils_until) > self.now;
        let in_demand = self.links_where(|link| link.is_up() && matters(link) && !link.retired);
        for id in in_demand.into_iter().chain(self.next_witness()) {
            if !asked.contains(&self.links[id].node) {
                asked.push(self.links[id].node);
                self.request(id, &[b"CLUSTER", b"NODES"], Expect::Nodes);
            }
        }
    }

    /// Asks one node for the slots, after a sign that they have changed.
    pub(super) fn poll_slots(&mut self) {
        if let Some(id) = self.next_witness() {
            self.request(id, &[b"CLUSTER", b"SLOTS"], Expect::Slots);
        }
    }

    /// The links that answer promptly take turns. With none of them, every master is tried, and the seeds.
    fn next_witness(&mut self) -> Option<LinkId> {
        let prompt = self.links_where(|link| link.is_up() && link.silence < 2 && !link.retired);
        if prompt.is_empty() {
            let identity = self.links.iter().find(|(_, link)| link.has_been_up).map_or(OWN, |(_, link)| link.identity);
            self.topology
                .masters()
                .into_iter()
                .chain([Topology::SEED])
                .for_each(|node| _ = self.link_to(identity, node));
        }
        self.upkeep.witness += 1;
        prompt.get(self.upkeep.witness % prompt.len().max(1)).copied()
    }

    pub(super) fn nodes_answered(&mut self, id: LinkId, reply: &[u8]) {
        if reply.starts_with(b"-NOPERM") {
            return self.stop_caching(id, "no_topology", resp::text(reply));
        }
        if !resp::is_error(reply) {
            // A key that is missing here is created on the importing node, and this one never hears of it.
            cluster::leaving(reply).for_each(|slot| self.cache.flush_slot(slot));
            let view = cluster::fingerprint(reply);
            // CLUSTER SLOTS lists a replica only once it has replicated something, which changes nothing here.
            let replicas = self.topology.nodes().filter(|(_, node)| node.master.is_some()).count();
            let lacks_replica = memchr::memmem::find_iter(reply, b"slave ").count() > replicas;
            if std::mem::replace(&mut self.links[id].view, view) != view || lacks_replica {
                self.request(id, &[b"CLUSTER", b"SLOTS"], Expect::Slots);
            }
        }
    }

    pub(super) fn slots_answered(&mut self, id: LinkId, reply: &[u8]) {
        if let Some(from) = self.links[id].endpoint.clone() {
            self.adopt_slots(reply, &from);
        }
        if reply.starts_with(b"-NOPERM") {
            self.stop_caching(id, "no_topology", resp::text(reply));
        }
    }

    /// A Cluster that won't describe itself is learned from its redirects.
    pub(super) fn adopt_slots(&mut self, reply: &[u8], from: &Endpoint) {
        let (shards, masters) = (cluster::shards(reply, from), self.topology.masters());
        if shards.is_some() || !self.topology.is_cluster() {
            let change = self.topology.update_cluster(&shards.unwrap_or_default());
            if !change.moved.is_empty() {
                info!(slots = change.moved.len(), masters = self.topology.masters().len(), "slots have new owners");
            }
            if masters != self.topology.masters() {
                self.wake_all();
            }
            self.apply(change);
            self.review_copies();
        }
    }

    /// Takes what the sentinels say. A deposed master is left at once, since it goes on taking writes.
    pub(super) fn adopt_master(&mut self, report: Result<Shard, DialError>) {
        let is_unknown = self.topology.node(Topology::SEED).is_none_or(|node| node.endpoints.is_empty());
        match report {
            Ok(shard) => {
                let change = self.topology.update_single(shard.master.clone(), &shard.replicas);
                if change.retired.contains(&Topology::SEED) {
                    info!(node = %shard.master, "the sentinels name a new master");
                }
                self.apply(change);
                self.links_where(|link| link.retired).into_iter().for_each(|id| self.close_link(id));
                self.open_own_link();
            }
            Err(error) if is_unknown => {
                self.upkeep.sentinel_error = Some(error.clone());
                self.links_where(|_| true).into_iter().for_each(|id| self.link_down(id, error.clone()));
            }
            Err(error) => tracing::warn!("{error}; staying with the master that was last named"),
        }
    }

    fn apply(&mut self, change: Change) {
        change.moved.iter().for_each(|&slot| self.cache.flush_slot(slot));
        if !change.retired.is_empty() {
            self.links_where(|link| change.retired.contains(&link.node.id))
                .into_iter()
                .for_each(|id| self.retire_link(id));
            self.wake_all();
        }
    }
}
