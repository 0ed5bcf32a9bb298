//! `upstream.breaker`: commands for a node that has fallen silent fail at once, until it answers a probe in time.
//! Its connections stay open meanwhile, so a write that is in flight still gets its reply.

use std::collections::HashMap;

use tracing::{info, warn};

use crate::clock::Time;
use crate::engine::Engine;
use crate::engine::link::{Expect, LinkId, LinkState};
use crate::upstream::{DialError, NodeId};

/// The nodes whose breakers are open, each with the links that are connected but held down.
pub(super) type Breakers = HashMap<NodeId, Vec<Parked>>;

pub(super) struct Parked {
    link: LinkId,
    connection: u32,
    probed_at: Option<Time>,
}

impl Engine {
    pub(in crate::engine) fn review_breakers(&mut self) {
        let (limit, period) = (self.config.upstream.breaker, self.tick_period());
        if limit.is_zero() && self.guards.breakers.is_empty() {
            return;
        }
        let mut breakers = std::mem::take(&mut self.guards.breakers);
        for (_, link) in self.links.iter().filter(|(_, link)| link.is_up() && !link.retired && !limit.is_zero()) {
            if period * link.silence.saturating_sub(1) >= limit && !breakers.contains_key(&link.node.id) {
                warn!(node = link.endpoint.as_ref().map(ToString::to_string), "no reply within upstream.breaker");
                self.metrics.guards.breaker_trips.inc();
                self.upkeep.doubts_topology = true;
                breakers.insert(link.node.id, Vec::new());
            }
        }
        breakers.retain(|&node, parked| self.hold_open(node, parked));
        self.metrics.guards.breakers_open.set(breakers.len() as i64);
        self.guards.breakers = breakers;
    }

    /// Returns false once the breaker has closed.
    fn hold_open(&mut self, node: NodeId, parked: &mut Vec<Parked>) -> bool {
        parked.retain(|it| self.links.get(it.link).is_some_and(|link| link.connection == it.connection));
        let (limit, links) = (self.config.upstream.breaker, self.links_where(|link| link.node.id == node));
        let is_answered = |engine: &Self, it: &Parked| !engine.links[it.link].pipeline.will_prove(Time::ZERO);
        let in_time = |it: &Parked| it.probed_at.is_some_and(|at| self.now <= at + limit + self.tick_period());
        if limit.is_zero() || links.is_empty() || parked.iter().any(|it| is_answered(self, it) && in_time(it)) {
            info!("a circuit breaker has closed");
            parked.iter().for_each(|it| self.links[it.link].state = LinkState::Up);
            return false;
        }
        let endpoints = self.topology.node(node).map_or_default(|node| node.endpoints.clone());
        for link in links {
            match self.links[link].state {
                LinkState::Down(_) => continue,
                LinkState::Connecting => self.unstall(),
                LinkState::Up => parked.push(Parked { link, connection: self.links[link].connection, probed_at: None }),
            }
            self.links[link].state = LinkState::Down(DialError::unreachable(&endpoints, "its circuit breaker is open"));
            self.keep_stale(link);
            self.dismiss_waiters(link);
        }
        for it in parked {
            if is_answered(self, it) {
                it.probed_at = Some(self.now);
                self.request(it.link, &[b"PING"], Expect::Proof);
            }
        }
        true
    }
}
