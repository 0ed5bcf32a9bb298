//! Takes a client's commands in order: decides whether each may go now, and on which link.

use super::effect::Traits;
use super::link::{Expect, LinkId, LinkState};
use super::queue::{NO_SLOT, Op, OpRef, Role};
use super::split::{CROSS_SLOT, Placement};
use super::{Carrier, Closed, Effect, Engine, QueueId};
use crate::command::{Command, Kind, MGET};
use crate::config::ReadFrom;
use crate::resp::{Data, OwnedRequest, Shape};
use crate::upstream::{DialError, NodeId, Topology};

/// Why a command does not go on a link.
pub(super) enum Halt {
    /// It is offered again when the client is next woken.
    Wait,
    /// It has been answered with an error.
    Refused,
}

impl Halt {
    pub fn is_taken(&self) -> bool {
        matches!(self, Self::Refused)
    }
}

impl Engine {
    /// Returns whether the command was taken. If not, the client is woken when it may be.
    #[inline(always)]
    pub fn submit(&mut self, id: QueueId, command: Command) -> bool {
        let queue = &self.queues[id];
        if queue.is_full() {
            return false;
        }
        if matches!(command.kind, Kind::Cached(_))
            && queue.may_hit(self.topology.epoch)
            && command.request.count() > 1
            && !self.config.cache.shadow
        {
            let hit = if command.spec.id == MGET.id { self.hit_all(id, command) } else { self.hit(id, command) };
            if hit {
                self.note_read(id, command, true);
                return true;
            }
        }
        self.submit_miss(id, command)
    }

    fn submit_miss(&mut self, id: QueueId, command: Command) -> bool {
        if self.rules.has_guards() && !self.queues[id].passage.is_past_guards {
            return self.submit_guarded(id, command);
        }
        let taken = match self.rewrite(command) {
            None => self.dispatch(id, command),
            Some(rewritten) => self.dispatch(id, Command::new(rewritten.view())),
        };
        if taken && matches!(command.kind, Kind::Cached(_) | Kind::Read) {
            self.note_read(id, command, false);
        } else if taken {
            self.note_write(id, command);
        }
        taken
    }

    /// The command that rules send in place of a client's.
    #[inline(always)]
    pub fn rewrite(&mut self, command: Command) -> Option<OwnedRequest> {
        if self.rules.is_empty() || command.spec.name != "del" {
            return if self.rules.has_guards() { self.rewrite_ttl(command) } else { None };
        }
        command.keys().any(|key| self.rules.find(key).is_some_and(|rule| rule.unlink)).then(|| {
            let args: Vec<_> = [&b"UNLINK"[..]].into_iter().chain(command.keys()).collect();
            OwnedRequest::of(&args)
        })
    }

    #[inline(always)]
    fn dispatch(&mut self, id: QueueId, command: Command) -> bool {
        let mut traits = self.traits(command);
        let slot = match self.place([command]) {
            Placement::Anywhere => NO_SLOT,
            Placement::Slot { slot, several_keys } => {
                traits.wide = several_keys;
                slot
            }
            Placement::Scattered => return self.split(id, command, traits),
        };
        let node = self.node_for(id, slot, command, traits);
        match self.admit(id, node, slot, traits) {
            Ok(link) => self.start(id, Op::new(Role::Whole, traits, command.shape(), slot), command, link),
            Err(halt) => return halt.is_taken(),
        }
        true
    }

    /// Takes a whole transaction, of commands that a link can carry and whose keys share a slot.
    pub fn submit_block(&mut self, id: QueueId, block: &[OwnedRequest]) -> bool {
        if self.queues[id].is_full() {
            return false;
        }
        let commands = || block.iter().map(|request| Command::new(request.view()));
        let mut effect = Effect::default();
        commands().for_each(|command| effect.merge(self.effect(command)));
        let slot = if let Placement::Slot { slot, .. } = self.place(commands()) { slot } else { NO_SLOT };
        effect.traits.wide = slot != NO_SLOT;
        let link = match self.ready_link(id, self.owner(id, slot)) {
            Ok(link) if self.may_follow(id, link, slot, effect.traits) => link,
            Ok(_) | Err(None) => return false,
            Err(Some(error)) => {
                block.iter().for_each(|_| self.refuse(id, &error));
                return true;
            }
        };
        let mut raw = Vec::new();
        for command in commands() {
            self.note_write(id, command);
            raw.extend_from_slice(self.rewrite(command).as_ref().map_or(command.request, OwnedRequest::view).raw());
        }
        self.before(&effect);
        let op = self.push(id, Op::new(Role::Block, effect.traits, Shape::Plain, slot), &raw, link);
        self.forward(op, link, &raw, block.len());
        true
    }

    /// The node for commands without keys: the first master that is not known to be down.
    pub fn home(&self, id: QueueId) -> NodeId {
        let first = self.topology.owner(0);
        if !self.topology.is_cluster() || (first != Topology::SEED && self.failure(id, first).is_none()) {
            return first;
        }
        self.topology.masters().into_iter().find(|&node| self.failure(id, node).is_none()).unwrap_or(first)
    }

    #[inline]
    pub(super) fn owner(&self, id: QueueId, slot: u16) -> NodeId {
        match slot {
            _ if !self.topology.is_cluster() => Topology::SEED,
            NO_SLOT => self.home(id),
            _ => self.topology.owner(slot),
        }
    }

    /// The slot's master, or a replica that is up if rules send every key of this read to one.
    #[inline(always)]
    pub(super) fn node_for(&mut self, id: QueueId, slot: u16, command: Command, traits: Traits) -> NodeId {
        let master = self.owner(id, slot);
        if self.rules.is_empty() || traits.writes || self.queues[id].bypass {
            return master;
        }
        let allows = |key| self.rules.find(key).is_some_and(|rule| rule.read_from == ReadFrom::Replica);
        if command.keys().next().is_none() || !command.keys().all(allows) {
            return master;
        }
        let (identity, mut replicas) = (self.queues[id].identity, self.topology.replicas(master).collect::<Vec<_>>());
        replicas.retain(|&replica| {
            let link = self.link_to(identity, replica);
            self.links[link].is_up()
        });
        // Staying with one replica keeps a key from going back in time, and sidecars differ in their choice.
        replicas.get(self.upkeep.replica_choice % replicas.len().max(1)).copied().unwrap_or(master)
    }

    /// The link that a command may go on now.
    #[inline(always)]
    fn admit(&mut self, id: QueueId, node: NodeId, slot: u16, traits: Traits) -> Result<LinkId, Halt> {
        let link = self.usable_link(id, node)?;
        if self.may_follow(id, link, slot, traits) { Ok(link) } else { Err(Halt::Wait) }
    }

    #[inline(always)]
    pub(super) fn usable_link(&mut self, id: QueueId, node: NodeId) -> Result<LinkId, Halt> {
        let link = self.link_to(self.queues[id].identity, node);
        if self.links[link].is_up() {
            return Ok(link);
        }
        self.ready_link(id, node)
            .map_err(|error| error.inspect(|error| self.refuse(id, error)).map_or(Halt::Wait, |_| Halt::Refused))
    }

    /// The error is `None` while the link is connecting.
    pub(super) fn ready_link(&mut self, id: QueueId, node: NodeId) -> Result<LinkId, Option<DialError>> {
        let identity = self.queues[id].identity;
        let link = self.link_to(identity, node);
        match &self.links[link].state {
            LinkState::Up => Ok(link),
            LinkState::Down(error) => {
                // Redis closes the connections of a user that it no longer accepts.
                let was_revoked = self.links[link].has_been_up && error.reply().starts_with(b"-WRONGPASS");
                if was_revoked && self.identities[identity as usize].login.credentials.is_some() {
                    self.queues[id].closed = Some(Closed::UpstreamLost);
                }
                Err(Some(error.clone()))
            }
            LinkState::Connecting => {
                self.stall(id);
                Err(None)
            }
        }
    }

    fn refuse(&mut self, id: QueueId, error: &DialError) {
        self.queues[id].reply(Data::Shared(error.reply()));
    }

    pub(super) fn refuse_cross_slot(&mut self, id: QueueId) -> bool {
        self.queues[id].reply(Data::Lent(CROSS_SLOT));
        true
    }

    /// Whether sending a command now keeps it behind the client's unanswered ones.
    #[inline(always)]
    pub(super) fn may_follow(&self, id: QueueId, link: LinkId, slot: u16, traits: Traits) -> bool {
        let queue = &self.queues[id];
        let tally = &queue.tally;
        let contested = tally.wide_writes | if traits.writes { tally.wide_reads } else { 0 };
        queue.is_idle()
            || !(queue.is_rerouting(self.topology.epoch)
                || (traits.writes && tally.tentative > 0)
                || (tally.lane != Some((link, slot)) && (traits.fence || tally.fences > 0))
                || contested & 1 << (slot % 64) != 0)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, id: QueueId, op: Op, request: &[u8], link: LinkId) -> OpRef {
        let queue = &mut self.queues[id];
        queue.epoch = self.topology.epoch;
        OpRef { queue: id as u32, number: queue.push(op, request, link) }
    }

    /// Starts an op that has been admitted.
    #[inline(always)]
    pub(super) fn start(&mut self, id: QueueId, op: Op, command: Command, link: LinkId) {
        let (writes, may_hit) = (op.traits.writes, self.queues[id].may_hit(self.topology.epoch));
        let op = self.push(id, op, command.request.raw(), link);
        self.cache.admission.earn();
        if matches!(command.kind, Kind::Cached(_)) && command.has_valid_arity() {
            return self.read(op, command, link, may_hit);
        }
        if writes && !self.cache.is_empty() {
            command.keys().for_each(|key| self.invalidate(self.cache.key(key), None));
        }
        self.forward(op, link, command.request.raw(), 1);
    }

    /// Puts an op's `count` requests on a link.
    #[inline(always)]
    pub(super) fn forward(&mut self, op: OpRef, link: LinkId, requests: &[u8], count: usize) {
        let queue = &mut self.queues[op.queue as usize];
        let carrier = Carrier { link, connection: self.links[link].connection };
        if queue.op(op.number).traits.writes && !queue.carriers.contains(&carrier) {
            // A connection that has ended stays listed only until the client writes again.
            let is_open =
                |known: &Carrier| self.links.get(known.link).is_some_and(|l| l.connection == known.connection);
            queue.carriers.retain(|known| is_open(known));
            queue.carriers.push(carrier);
        }
        (1..count).for_each(|_| self.links[link].pipeline.expect(Expect::Piece));
        self.enqueue(link, Expect::Op(op)).extend_from_slice(requests);
    }
}
