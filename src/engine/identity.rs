//! Identities: the credentials and database that clients act with. Each has links and entries of its own.

use std::time::Duration;

use bytes::Bytes;

use super::link::{LinkId, LinkState};
use super::sharing::Sharing;
use super::{Engine, QueueId};
use crate::clock::Time;
use crate::resp::Protocol;
use crate::upstream::{DialError, Login, NodeId, Target, Topology};

/// The sidecar's own credentials on the URL's database. It is never dropped.
pub(super) const OWN: u32 = 0;
/// How long an identity keeps its links and entries after its last client.
const LINGER: Duration = Duration::from_secs(60);

pub(super) struct Identity {
    pub login: Login,
    /// By node.
    pub links: Vec<Option<LinkId>>,
    pub clients: usize,
    pub sharing: Sharing,
    used_at: Time,
}

impl Identity {
    pub fn release(&mut self, now: Time) {
        (self.clients, self.used_at) = (self.clients - 1, now);
    }
}

impl Engine {
    pub fn own_login(&self) -> Login {
        Login { credentials: None, database: self.config.upstream.url.database }
    }

    pub(super) fn open_own_identity(&mut self) {
        self.identity(&self.own_login());
        self.identities[OWN as usize].clients += 1;
        self.open_own_link();
        self.tick();
    }

    pub(super) fn open_own_link(&mut self) {
        self.link_to(OWN, Topology::SEED);
    }

    fn identity(&mut self, login: &Login) -> Option<u32> {
        if let Some(&known) = self.logins.get(login) {
            return Some(known);
        }
        if self.identities.len() >= self.config.limits.identities {
            let unused = self.identities.iter().filter(|(_, identity)| identity.clients == 0);
            let (oldest, _) = unused.min_by_key(|(_, identity)| identity.used_at)?;
            self.drop_identity(oldest);
        }
        let identity = Identity {
            login: login.clone(),
            links: Vec::new(),
            clients: 0,
            sharing: Sharing::default(),
            used_at: self.now,
        };
        let id = self.identities.insert(identity) as u32;
        self.logins.insert(login.clone(), id);
        Some(id)
    }

    /// Changes whom an idle client acts as. The error is its reply.
    pub fn act_as(&mut self, id: QueueId, login: &Login) -> Result<(), Bytes> {
        let full = Bytes::from_static(b"-ERR nearcache: too many users and databases in use (limits.identities)\r\n");
        let identity = self.identity(login).ok_or(full)?;
        self.identities[identity as usize].clients += 1;
        // Redis may accept now what it refused before.
        for &link in self.identities[identity as usize].links.iter().flatten().filter(|_| identity != OWN) {
            if matches!(self.links[link].state, LinkState::Down(DialError::Refused(_))) {
                self.links[link].state = LinkState::Connecting;
            }
        }
        let previous = std::mem::replace(&mut self.queues[id].identity, identity);
        self.identities[previous as usize].release(self.now);
        Ok(())
    }

    pub fn set_protocol(&mut self, id: QueueId, protocol: Protocol) {
        self.queues[id].protocol = protocol;
    }

    /// Whether a client's reads go to Redis.
    pub fn set_bypass(&mut self, id: QueueId, bypass: bool) {
        self.queues[id].bypass = bypass;
    }

    pub(super) fn expire_identities(&mut self) {
        let is_expired = |identity: &Identity| {
            let is_connected = identity.links.iter().flatten().any(|&link| self.links[link].is_up());
            identity.clients == 0 && (!is_connected || identity.used_at + LINGER < self.now)
        };
        let expired: Vec<_> = self.identities.iter().filter(|(_, it)| is_expired(it)).map(|(id, _)| id).collect();
        expired.into_iter().for_each(|id| self.drop_identity(id));
    }

    fn drop_identity(&mut self, id: usize) {
        self.links_where(|link| link.identity as usize == id).into_iter().for_each(|link| self.close_link(link));
        let identity = self.identities.remove(id);
        self.hot.forget_identity(id as u32);
        self.guards.stale.retain(|entry, _| (entry.read().0 >> 11) as usize != id);
        self.logins.remove(&identity.login);
    }

    /// What to dial for a login on a node, if the node still exists.
    pub fn target(&self, node: NodeId, login: &Login) -> Option<Target> {
        let found = self.topology.node(node)?;
        Some(Target {
            node: self.topology.reference(node)?,
            endpoints: found.endpoints.clone(),
            credentials: login.credentials.clone().or_else(|| self.config.upstream.credentials()),
            database: login.database,
            selector: self.config.upstream.credentials(),
            read_only: found.master.is_some() && self.topology.is_cluster(),
        })
    }

    /// Why a client's link to a node is down, if it is known to be.
    pub fn failure(&self, id: QueueId, node: NodeId) -> Option<&DialError> {
        let link = (*self.identities[self.queues[id].identity as usize].links.get(usize::from(node))?)?;
        if let LinkState::Down(error) = &self.links[link].state { Some(error) } else { None }
    }

    /// Whether it has been a while since a new connection got in without AUTH. An old one proves nothing: it stays
    /// open when Redis is given a password.
    pub fn doubts_anonymous(&self) -> bool {
        self.anonymous_at < self.oldest_proof
    }

    pub fn trust_anonymous(&mut self) {
        self.anonymous_at = self.now;
    }
}
