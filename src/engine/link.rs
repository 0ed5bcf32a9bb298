//! A link: the one connection that all clients of an identity share to a node. It lasts across reconnections.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use tracing::{info, warn};

use super::fetch::Step;
use super::identity::OWN;
use super::proof::Waiter;
use super::queue::OpRef;
use super::stats::NodeCounts;
use super::{Closed, Engine};
use crate::cache::KeyHash;
use crate::clock::Time;
use crate::config::Endpoint;
use crate::resp::{self, Encode};
use crate::upstream::{DialError, Layout, NodeId, NodeRef, Pipeline, Server};

pub(super) type LinkId = usize;

/// A link, as its task knows it.
#[derive(Clone, Copy)]
pub(super) struct LinkRef {
    pub id: LinkId,
    serial: u32,
}

/// One connection of a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Carrier {
    pub(super) link: LinkId,
    pub(super) connection: u32,
}

pub(super) enum LinkState {
    /// Clients wait for the outcome.
    Connecting,
    Up,
    /// Clients get this at once, while attempts go on.
    Down(DialError),
}

/// What to do with a reply.
pub(super) enum Expect {
    Op(OpRef),
    /// A reply of a block, before that of its EXEC.
    Piece,
    Fetch(u32, Step),
    /// A read of one of this key's copies.
    Copy(OpRef, KeyHash),
    /// Whether the identity may run GET (0) or MGET (1).
    Sharing(usize),
    Proof,
    Tracking,
    Nodes,
    Slots,
    Nothing,
}

pub(super) struct Link {
    pub synced_at: Time,
    pub hit_at: Time,
    /// Until then it may have an entry that depends on a missing key.
    pub holds_nils_until: Time,
    pub node: NodeRef,
    pub identity: u32,
    pub state: LinkState,
    /// Why it holds no entries.
    pub uncached: Option<&'static str>,
    pub pipeline: Pipeline<Expect>,
    pub waiters: VecDeque<Waiter>,
    /// The replies of the block that is arriving.
    pub pieces: Vec<u8>,
    /// Whether the server may have HPTTL.
    pub has_field_ttls: bool,
    /// Ticks since it last received anything while it owed replies.
    pub silence: u32,
    /// Its shortest recent round trip.
    pub quickest: Duration,
    /// Its node is gone, and it ends once it has answered what it owes.
    pub retired: bool,
    pub has_been_up: bool,
    /// A digest of its node's last description of the Cluster.
    pub view: u64,
    pub endpoint: Option<Endpoint>,
    pub connection: u32,
    pub waker: Option<Waker>,
    pub counts: Option<NodeCounts>,
    serial: u32,
}

impl Link {
    #[inline]
    pub fn is_up(&self) -> bool {
        matches!(self.state, LinkState::Up)
    }
}

impl Engine {
    /// An identity's link to a node, which is opened if there is none.
    #[inline(always)]
    pub(super) fn link_to(&mut self, identity: u32, node: NodeId) -> LinkId {
        match self.identities[identity as usize].links.get(usize::from(node)) {
            Some(&Some(link)) => link,
            _ => self.open_link(identity, node),
        }
    }

    #[cold]
    fn open_link(&mut self, identity: u32, node: NodeId) -> LinkId {
        let serial = self.next_serial();
        let id = self.links.insert(Link {
            synced_at: Time::ZERO,
            hit_at: Time::ZERO,
            holds_nils_until: Time::ZERO,
            node: self.topology.reference(node).expect("commands are routed to known nodes"),
            identity,
            state: LinkState::Connecting,
            uncached: None,
            pipeline: Pipeline::default(),
            waiters: VecDeque::new(),
            pieces: Vec::new(),
            has_field_ttls: true,
            silence: 0,
            quickest: Duration::MAX,
            retired: false,
            has_been_up: false,
            view: 0,
            endpoint: None,
            connection: serial,
            waker: None,
            counts: None,
            serial,
        });
        let (links, node) = (&mut self.identities[identity as usize].links, usize::from(node));
        links.resize(links.len().max(node + 1), None);
        links[node] = Some(id);
        self.write_floors.resize(self.write_floors.len().max(node + 1), Default::default());
        self.unstarted.push(LinkRef { id, serial });
        self.wakers.extend(self.upkeep.waker.take());
        id
    }

    pub(super) fn link(&mut self, link: LinkRef) -> Option<&mut Link> {
        self.links.get_mut(link.id).filter(|found| found.serial == link.serial)
    }

    /// Where to append a request, whose reply is then `expected`.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, id: LinkId, expected: Expect) -> &mut Vec<u8> {
        let link = &mut self.links[id];
        if let Some(waker) = link.waker.take() {
            self.wakers.push(waker);
        }
        link.pipeline.expect(expected);
        link.pipeline.output.tail()
    }

    pub(super) fn request(&mut self, id: LinkId, args: &[&[u8]], expected: Expect) {
        self.enqueue(id, expected).command(args);
    }

    pub(super) fn link_up(&mut self, id: LinkId, server: Server) {
        let link = &mut self.links[id];
        if link.identity == OWN || !matches!(link.state, LinkState::Connecting) {
            info!(node = %server.endpoint, "connected to the upstream");
        }
        link.counts = Some(NodeCounts::new(&self.metrics, &server.endpoint));
        self.counts.nodes.insert(server.endpoint.clone());
        (link.state, link.has_been_up, link.has_field_ttls) = (LinkState::Up, true, true);
        link.endpoint = Some(server.endpoint.clone());
        if self.topology.layout == Layout::Unknown {
            self.topology.layout = Layout::Single;
        }
        if self.identities[link.identity as usize].login.credentials.is_none() {
            self.anonymous_at = self.now;
            self.note_anonymous(true);
        }
        if !server.can_track() && !self.announces() {
            self.stop_caching(id, "old_server", b"key tracking needs Redis 6.2.7 or later");
        } else {
            self.links[id].uncached = None;
            self.ask_to_track(id);
        }
        self.unstall();
    }

    /// Fills may follow at once: each fails at its `CLIENT CACHING` if this does.
    pub(super) fn ask_to_track(&mut self, id: LinkId) {
        if self.announces() {
            return self.follow_channel(id);
        }
        self.request(id, &[b"CLIENT", b"TRACKING", b"ON", b"OPTIN"], Expect::Tracking);
    }

    pub(super) fn tracking_answered(&mut self, id: LinkId, reply: &[u8]) {
        if !resp::is_error(reply) {
            self.links[id].uncached = None;
        } else if reply.starts_with(b"-NOPERM") {
            self.stop_caching(id, "no_permission", resp::text(reply));
        } else {
            self.stop_caching(id, "tracking_refused", resp::text(reply));
        }
    }

    pub(super) fn stop_caching(&mut self, id: LinkId, reason: &'static str, cause: &[u8]) {
        if self.links[id].uncached.replace(reason) != Some(reason) {
            warn!(reason, cause = %cause.escape_ascii(), "a link caches nothing, and keeps proxying");
            self.cache.flush_link(id as u32);
        }
    }

    /// An attempt to connect failed.
    pub(super) fn link_down(&mut self, id: LinkId, error: DialError) {
        if error.wants_auth() {
            self.note_anonymous(false);
        }
        let link = &mut self.links[id];
        if !matches!(&link.state, LinkState::Down(known) if *known == error) {
            match link.identity {
                OWN if error.wants_auth() => info!("the upstream needs a password, which clients must give to AUTH"),
                OWN => warn!("{error}"),
                _ => tracing::debug!("{error}"),
            }
        }
        self.upkeep.doubts_topology |= matches!(error, DialError::Unreachable { .. });
        link.state = LinkState::Down(error);
        self.reset_link(id);
        self.unstall();
    }

    /// A connection ended.
    pub(super) fn link_lost(&mut self, id: LinkId) {
        self.upkeep.doubts_topology = true;
        self.metrics.flushes.inc();
        if self.links[id].retired {
            return self.close_link(id);
        }
        self.links[id].state = LinkState::Connecting;
        self.keep_stale(id);
        self.cache.flush_link(id as u32);
        self.reset_link(id);
    }

    /// Takes a link out of use. What it owes may still arrive.
    pub(super) fn retire_link(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if !std::mem::replace(&mut link.retired, true) {
            self.identities[link.identity as usize].links[usize::from(link.node.id)] = None;
            self.cache.flush_link(id as u32);
        }
    }

    pub(super) fn close_link(&mut self, id: LinkId) {
        self.retire_link(id);
        self.reset_link(id);
        let waker = self.links.remove(id).waker;
        self.wakers.extend(waker);
        self.unstall();
    }

    /// Settles what a link never answered. Only a write that may have run is not sent again.
    fn reset_link(&mut self, id: LinkId) {
        self.guards.watches.ring_all();
        let connection = self.next_serial();
        let link = &mut self.links[id];
        (link.synced_at, link.silence, link.view, link.connection) = (Time::ZERO, 0, 0, connection);
        link.pieces = Vec::new();
        let unanswered: Vec<_> = std::mem::take(&mut link.pipeline).into_unanswered().collect();
        let (node, identity) = (link.node.id, link.identity as usize);
        for (expected, sent) in &unanswered {
            if let (&Expect::Op(op), true) = (expected, sent) {
                let queue = &mut self.queues[op.queue as usize];
                let traits = queue.op(op.number).traits;
                if traits.writes {
                    queue.closed = Some(Closed::UpstreamLost);
                    self.invalidate_written(op);
                    if self.announces() {
                        self.announce_written(op);
                    }
                    self.raise_floors(traits, node, None, &[]);
                }
            }
        }
        self.dismiss_waiters(id);
        for (expected, _) in unanswered {
            match expected {
                Expect::Op(op) | Expect::Copy(op, _) => self.bounce(op, None),
                Expect::Sharing(_) => self.identities[identity].sharing = Default::default(),
                Expect::Fetch(fetch, step) if step.is_last_sent() => self.abandon_fetch(fetch),
                _ => {}
            }
        }
    }

    pub(super) fn unstall(&mut self) {
        for id in std::mem::take(&mut self.stalled) {
            if let Some(queue) = self.queues.get_mut(id) {
                queue.stalled = false;
                self.wake(id);
            }
        }
    }
}
