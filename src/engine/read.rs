//! A cacheable read: a hit, a wait for proof, a share in a fetch, a fill, or a plain forward.

use smallvec::SmallVec;

use super::link::LinkId;
use super::queue::{NO_SLOT, OpRef, Queue, State};
use super::{Engine, QueueId};
use crate::cache::{self, Entry, KeyHash, Origin, Place, Read};
use crate::clock::Time;
use crate::command::{self, Command, Fields, Kind, MGET, Spec};
use crate::config::Consistency;
use crate::resp::{self, OwnedRequest, Protocol};

/// Less input than this holds too few reads to gain from prefetching.
const LOOK_AHEAD_FROM: usize = 128;

/// When a read arrived, and whether it has already waited once. It never waits twice.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub at: Time,
    pub has_waited: bool,
}

impl Engine {
    /// What tells one client's entries for a command from all others.
    #[inline]
    pub(super) fn scope(&self, id: QueueId, spec: &Spec) -> u32 {
        let queue = &self.queues[id];
        queue.identity << 11 | u32::from(queue.protocol == Protocol::Resp3) << 10 | u32::from(spec.id)
    }

    #[inline(always)]
    pub(super) fn identify<'a>(&self, id: QueueId, command: Command<'a>) -> Read<'a> {
        self.cache.read(self.scope(id, command.spec), command.request.encoded(1..command.request.count()))
    }

    /// Whether an entry may answer a read that arrived at `arrival`.
    #[inline(always)]
    pub(super) fn is_servable(&self, entry: &Entry, arrival: Time) -> bool {
        let id = entry.origin.link as usize;
        let link = &self.links[id];
        entry.deadline > self.now && link.synced_at >= self.need(id, link, entry.origin.consistency, arrival)
    }

    /// Prefetches the entries for the reads at the start of a client's input. Returns how far that covers it.
    #[inline]
    pub fn look_ahead(&self, id: QueueId, input: &[u8]) -> usize {
        if input.len() < LOOK_AHEAD_FROM || !self.cache.is_worth_prefetching(self.now) {
            return input.len();
        }
        let mut rest = input;
        let requests = std::iter::from_fn(|| resp::glance(rest).inspect(|&(.., after)| rest = after));
        let specs = requests.take(cache::PREFETCH).map(|(name, args, _)| (command::find(name), args));
        let reads = specs.filter(|(spec, _)| matches!(spec.kind, Kind::Cached(_)));
        match self.cache.prefetch(reads.map(|(spec, args)| self.cache.read(self.scope(id, spec), args).hash)) {
            0 => input.len(),
            _ => input.len() - rest.len(),
        }
    }

    /// The hit path.
    #[inline(always)]
    pub(super) fn hit(&mut self, id: QueueId, command: Command) -> bool {
        let read = self.identify(id, command);
        let Some((place, entry)) = self.cache.find(read) else { return false };
        if !self.is_servable(entry, self.now) {
            return false;
        }
        let entry = self.cache.hit(place);
        self.links[entry.origin.link as usize].hit_at = self.now;
        self.queues[id].reply(entry.reply());
        self.counts.hits.inc();
        if entry.deadline < self.renew_before && entry.is_worth_renewing() {
            let link = entry.origin.link as usize;
            self.renew(id, command, read, link);
        }
        true
    }

    /// Fetches a hot entry again before `max_age` ends it.
    #[cold]
    pub(super) fn renew(&mut self, id: QueueId, command: Command, read: Read, link: LinkId) {
        if self.cache.admission.afford(self.fill_cost(command, link) + 1) {
            let fetch = self.fetch(command, read, link, self.queues[id].protocol);
            self.cache.begin_again(read.hash, fetch);
        }
    }

    /// Continues with a read that was no immediate hit and now has an op.
    pub(super) fn read(&mut self, op: OpRef, command: Command, link: LinkId, may_hit: bool) {
        if may_hit && self.config.cache.shadow {
            self.shadow_read(op, command, link);
        } else if may_hit && !self.is_strict_behind_write(op, command, link) {
            self.resolve(op, command, link, Arrival { at: self.now, has_waited: false });
        } else {
            self.miss(op, command, link);
        }
    }

    /// A direct read would run after its client's unanswered writes, and a proof may be older than they are.
    fn is_strict_behind_write(&self, op: OpRef, command: Command, link: LinkId) -> bool {
        self.queues[op.queue as usize].tally.writes > 0
            && command.keys().any(|key| self.level([key].into_iter(), link) == Some(Consistency::Strict))
    }

    /// Continues with a read that has waited.
    pub(super) fn read_again(&mut self, op: OpRef, arrival: Time) {
        if let Some((request, link)) = self.reopen(op) {
            self.resolve(op, Command::new(request.view()), link, Arrival { at: arrival, has_waited: true });
            self.settle(op.queue as usize);
        }
    }

    /// A tentative read's request and the link that it may go on now. With none, the read is bounced.
    pub(super) fn reopen(&mut self, op: OpRef) -> Option<(OwnedRequest, LinkId)> {
        let queue = &mut self.queues[op.queue as usize];
        let may_go = !queue.is_rerouting(self.topology.epoch) && queue.closed.is_none();
        queue.set_state(op.number, State::Sent);
        let (request, slot, identity) =
            (OwnedRequest::parse(queue.request(op.number)), queue.op(op.number).slot, queue.identity);
        let node = self.node_for(op.queue as usize, slot, Command::new(request.view()), Default::default());
        let link = self.link_to(identity, node);
        if may_go && self.links[link].is_up() {
            return Some((request, link));
        }
        self.bounce(op, None);
        None
    }

    fn resolve(&mut self, op: OpRef, command: Command, link: LinkId, arrival: Arrival) {
        if command.spec.id == MGET.id {
            return self.resolve_values(op, command, link, arrival);
        }
        let id = op.queue as usize;
        let read = self.identify(id, command);
        let Some((place, entry)) = self.cache.find(read).filter(|(_, entry)| self.is_usable(entry, link)) else {
            return self.fill(op, command, read, link);
        };
        let need = self.need(link, &self.links[link], entry.origin.consistency, arrival.at);
        if self.is_servable(entry, arrival.at) {
            self.links[link].hit_at = self.now;
            self.counts.hits.inc();
            return self.queues[id].finish(op.number, self.cache.hit(place).reply());
        }
        match entry.fetch().filter(|_| entry.deadline <= self.now) {
            Some(fetch) if self.join(fetch, op, place, need, arrival) => {}
            _ if arrival.has_waited => self.miss(op, command, link),
            Some(fetch) => self.await_proof(op, link, need, self.fetches[fetch as usize].end),
            None => self.await_proof(op, link, need, 0),
        }
    }

    /// Whether an entry has a reply that only lacks proof, or is about to get one.
    #[inline]
    pub(super) fn is_usable(&self, entry: &Entry, link: LinkId) -> bool {
        entry.origin.link as usize == link && (entry.deadline > self.now || entry.fetch().is_some())
    }

    /// Shares a fetch, whose proof is its send time. One that is not sent yet is as good as the read's own request.
    fn join(&mut self, id: u32, op: OpRef, place: Place, need: Time, arrival: Arrival) -> bool {
        let fetch = &mut self.fetches[id as usize];
        let sent = fetch.sent(&self.links[fetch.link].pipeline);
        let is_tentative = sent != Time::NEVER;
        if sent < need || (is_tentative && arrival.has_waited) || !fetch.add_reader(op, self.now) {
            return false;
        }
        if is_tentative {
            self.queues[op.queue as usize].set_state(op.number, State::Tentative);
        }
        self.cache.hit(place);
        true
    }

    fn fill(&mut self, op: OpRef, command: Command, read: Read, link: LinkId) {
        let Some(fetch) = self.start_fill(op, command, read, link) else { return self.miss(op, command, link) };
        self.fetches[fetch as usize].lead(op);
        self.counts.misses.inc();
    }

    /// Sends the fetch for a read that has no entry, if the read has earned one.
    #[inline]
    pub(super) fn start_fill(&mut self, op: OpRef, command: Command, read: Read, link: LinkId) -> Option<u32> {
        let consistency = self.level(command.keys(), link).filter(|_| command.keys().nth(cache::MAX_KEYS).is_none())?;
        let Queue { protocol, is_eager, .. } = self.queues[op.queue as usize];
        if !self.cache.admit(read, (!is_eager).then(|| self.fill_cost(command, link)), self.now) {
            return None;
        }
        let keys: SmallVec<KeyHash, 2> = command.keys().map(|key| self.cache.key(key)).collect();
        let (origin, fetch) = (self.origin(op, link, consistency), self.fetch(command, read, link, protocol));
        self.cache.begin(read, &keys, origin, fetch);
        Some(fetch)
    }

    pub(super) fn origin(&mut self, op: OpRef, link: LinkId, consistency: Consistency) -> Origin {
        let slot = self.queues[op.queue as usize].op(op.number).slot;
        Origin { link: link as u32, slot: if slot == NO_SLOT { 0 } else { slot }, consistency }
    }

    /// The strictest level among some keys, or `None` if they may not be cached.
    #[inline]
    pub(super) fn level<'a>(&self, keys: impl Iterator<Item = &'a [u8]>, link: LinkId) -> Option<Consistency> {
        let mut strictest = None;
        for key in keys {
            let level = match self.rules.find(key) {
                Some(rule) if !rule.cache => return None,
                rule => rule.and_then(|rule| rule.consistency).unwrap_or(self.config.cache.consistency),
            };
            strictest = Some(strictest.map_or(level, |known: Consistency| known.min(level)));
        }
        strictest.filter(|_| self.links[link].uncached.is_none())
    }

    /// The commands that a fill adds to its read.
    fn fill_cost(&self, command: Command, link: LinkId) -> usize {
        let for_fields = match command.kind {
            Kind::Cached(Fields::Named | Fields::Listed(_)) => 1,
            Kind::Cached(Fields::Counted) => 2,
            _ => 0,
        };
        2 * command.keys().count() + for_fields * usize::from(self.links[link].has_field_ttls)
    }

    #[inline]
    pub(super) fn miss(&mut self, op: OpRef, command: Command, link: LinkId) {
        self.count_miss(command);
        if !(self.copies.enabled && self.read_copy(op, command)) {
            self.forward(op, link, command.request.raw(), 1);
        }
    }

    #[inline]
    pub(super) fn count_miss(&mut self, command: Command) {
        let is_cacheable = |key: &&[u8]| self.rules.find(key).is_none_or(|rule| rule.cache);
        let counted = if command.spec.id == MGET.id { usize::MAX } else { 1 };
        self.counts.misses.inc_by(command.keys().take(counted).filter(is_cacheable).count() as u64);
    }
}
