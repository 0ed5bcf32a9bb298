//! One client's unanswered commands. Replies may come in any order, and leave in the client's.

use std::collections::VecDeque;
use std::task::Waker;

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;

use super::effect::{Coordinates, Traits};
use super::handle::Closed;
use super::link::{Carrier, LinkId};
use super::split::Merge;
use crate::clock::Time;
use crate::resp::{Data, Output, Protocol, Shape};
use crate::upstream::NodeRef;

/// With this many bytes of replies unread, a client's further commands wait.
pub const BACKLOG: usize = 256 * 1024;
/// The window of unanswered commands starts small, and grows while their replies would fit in `WINDOW_BYTES`.
const FIRST_WINDOW: usize = 32;
const MAX_WINDOW: usize = 1024;
const WINDOW_BYTES: usize = 4 << 20;
/// The slot of a command without keys.
pub(super) const NO_SLOT: u16 = u16::MAX;

pub type QueueId = usize;

/// Valid until the op is answered, since a queue outlives its client.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct OpRef {
    pub queue: u32,
    pub number: u32,
}

pub(super) struct Op {
    /// Where its request starts among all the bytes that the queue has logged.
    at: usize,
    length: usize,
    pub state: State,
    pub role: Role,
    pub traits: Traits,
    pub shape: Shape,
    pub slot: u16,
    /// How often it was sent again.
    pub attempts: u8,
}

pub(super) enum State {
    /// It has its place on a link.
    Sent,
    /// A read that waits for a proof or for another's fetch, and may still have to be sent.
    Tentative,
    /// It was not run, and is sent again once nothing else of the client's is in flight.
    Bounced {
        ask: Option<NodeRef>,
    },
    Done(Bytes),
}

pub(super) enum Role {
    Whole,
    /// MULTI, the commands and EXEC.
    Block,
    /// One slot's share of a command.
    Part,
    /// Follows its parts.
    Merge(Box<Merge>),
    /// The proxy's own, in the client's order. Its reply is dropped.
    Hidden,
}

/// What the unanswered ops are, as far as that decides whether another may follow them.
#[derive(Default)]
pub(super) struct Tally {
    pub in_flight: u32,
    pub tentative: u32,
    pub bounced: u32,
    /// Those that coordinate, or may write any key.
    pub coordinating: u32,
    pub fences: u32,
    pub writes: u32,
    /// The one link and slot of them all, if there is one. A redirect reorders a link's commands of different slots.
    pub lane: Option<(LinkId, u16)>,
    /// A bit for each slot, modulo 64, with a command of several keys: Redis may ask for such a one to be tried again.
    pub wide_reads: u64,
    pub wide_writes: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    pub identity: u32,
    pub protocol: Protocol,
    /// Reads go to Redis.
    pub bypass: bool,
    /// Its commands are the proxy's own, and no part of the traffic.
    pub is_own: bool,
    /// Each of its misses is a fill.
    pub is_eager: bool,
    pub passage: super::guard::Passage,
    pub output: Output,
    /// Bytes of replies that wait for an earlier one or for the client's socket.
    pub held: usize,
    pub unwritten: usize,
    pub tally: Tally,
    /// The topology that the ops were routed by.
    pub epoch: u32,
    /// The op that is being sent again, and since when.
    pub bouncing: Option<(u32, Time)>,
    /// The bytes of input in the client's current turn, for which the log makes room at once.
    pub batch_size: usize,
    /// When the client was last handed a reply.
    pub answered_at: Time,
    /// The links that carried its writes.
    pub carriers: SmallVec<Carrier, 1>,
    pub waker: Option<Waker>,
    pub stalled: bool,
    pub replaying: bool,
    pub closed: Option<Closed>,
    pub abandoned: bool,
    ops: VecDeque<Op>,
    first: u32,
    /// The ops' requests, from offset `logged` on.
    log: BytesMut,
    logged: usize,
    parts: Vec<Bytes>,
    answered: usize,
    reply_size: usize,
}

impl Op {
    pub fn new(role: Role, traits: Traits, shape: Shape, slot: u16) -> Self {
        Self { at: 0, length: 0, state: State::Sent, role, traits, shape, slot, attempts: 0 }
    }
}

impl Tally {
    #[inline(always)]
    fn count(&mut self, op: &Op, change: i32) {
        let add = |counter: &mut u32, applies: bool| *counter = counter.wrapping_add_signed(change * applies as i32);
        match op.state {
            State::Sent => add(&mut self.in_flight, true),
            State::Tentative => {
                add(&mut self.in_flight, true);
                add(&mut self.tentative, true);
            }
            State::Bounced { .. } => add(&mut self.bounced, true),
            State::Done(_) => return,
        }
        add(&mut self.coordinating, op.traits.coordinates != Coordinates::No || op.traits.unnamed_keys);
        add(&mut self.fences, op.traits.fence);
        add(&mut self.writes, op.traits.writes);
    }
}

impl Queue {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.ops.is_empty()
    }

    #[inline]
    pub fn backlog(&self) -> usize {
        self.output.len() + self.held + self.unwritten
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        let count = self.ops.len();
        self.backlog() >= BACKLOG
            || (count > 0
                && (count >= MAX_WINDOW.min(FIRST_WINDOW + self.answered)
                    || count * self.reply_size + self.log.len() >= WINDOW_BYTES))
    }

    /// Whether new commands must wait, lest they overtake one that is redirected.
    #[inline]
    pub fn is_rerouting(&self, epoch: u32) -> bool {
        !self.is_idle() && (self.tally.bounced > 0 || self.epoch != epoch)
    }

    #[inline]
    pub fn may_hit(&self, epoch: u32) -> bool {
        !self.bypass && self.tally.coordinating == 0 && !self.is_rerouting(epoch)
    }

    /// Answers a command that needs no op.
    #[inline(always)]
    pub fn reply(&mut self, reply: Data) {
        if self.is_idle() {
            self.output.push(reply);
        } else {
            self.push_done(Role::Whole, reply.into_bytes());
        }
    }

    pub fn push_done(&mut self, role: Role, reply: Bytes) {
        self.held += reply.len();
        let op = Op::new(role, Traits::default(), Shape::Plain, NO_SLOT);
        self.ops.push_back(Op { state: State::Done(reply), ..op });
        self.release();
    }

    #[inline(always)]
    pub fn push(&mut self, mut op: Op, request: &[u8], link: LinkId) -> u32 {
        let tally = &mut self.tally;
        tally.lane = (tally.in_flight == 0 || tally.lane == Some((link, op.slot))).then_some((link, op.slot));
        tally.count(&op, 1);
        if op.traits.wide {
            *if op.traits.writes { &mut tally.wide_writes } else { &mut tally.wide_reads } |= 1 << (op.slot % 64);
        }
        (op.at, op.length) = (self.logged + self.log.len(), request.len());
        if self.log.capacity() == 0 {
            self.log = BytesMut::with_capacity(self.batch_size.min(BACKLOG));
        }
        self.log.extend_from_slice(request);
        self.ops.push_back(op);
        self.first.wrapping_add(self.ops.len() as u32 - 1)
    }

    #[inline]
    pub fn op(&mut self, number: u32) -> &mut Op {
        &mut self.ops[number.wrapping_sub(self.first) as usize]
    }

    pub fn request(&self, number: u32) -> Bytes {
        let op = &self.ops[number.wrapping_sub(self.first) as usize];
        Bytes::copy_from_slice(&self.log[op.at - self.logged..][..op.length])
    }

    pub fn first_bounced(&self) -> Option<u32> {
        let index = self.ops.iter().position(|op| matches!(op.state, State::Bounced { .. }))?;
        Some(self.first.wrapping_add(index as u32))
    }

    pub fn set_state(&mut self, number: u32, state: State) {
        let op = &mut self.ops[number.wrapping_sub(self.first) as usize];
        self.tally.count(op, -1);
        op.state = state;
        self.tally.count(op, 1);
    }

    /// Gives an op its reply, already in the client's protocol.
    #[inline(always)]
    pub fn finish(&mut self, number: u32, reply: Data) {
        self.answered += 1;
        self.reply_size = reply.len().max(self.reply_size - self.reply_size / 8);
        match self.ops.front() {
            Some(op @ Op { role: Role::Whole | Role::Block, .. }) if number == self.first && self.closed.is_none() => {
                self.tally.count(op, -1);
                self.output.push(reply);
                self.pop();
            }
            _ => {
                self.held += reply.len();
                self.set_state(number, State::Done(reply.into_bytes()));
            }
        }
        if let Some(Op { state: State::Done(_), .. }) = self.ops.front() {
            self.release();
        }
    }

    fn release(&mut self) {
        while let Some(Op { state: State::Done(_), .. }) = self.ops.front() {
            let Some(Op { state: State::Done(reply), role, .. }) = self.pop() else { unreachable!() };
            self.held -= reply.len();
            match role {
                _ if self.closed.is_some() => {}
                Role::Whole | Role::Block => self.output.push(Data::Shared(reply)),
                Role::Hidden => {}
                Role::Part => self.parts.push(reply),
                Role::Merge(merge) => self.output.push(merge.apply(&std::mem::take(&mut self.parts)).into()),
            }
        }
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Op> {
        let op = self.ops.pop_front()?;
        self.first = self.first.wrapping_add(1);
        self.log.advance(op.length);
        self.logged += op.length;
        if self.ops.is_empty() {
            (self.log, self.tally, self.bouncing) = Default::default();
        }
        Some(op)
    }

    /// Gives back what a deep pipeline left behind.
    pub fn trim(&mut self) {
        if self.ops.is_empty() {
            self.ops = VecDeque::new();
        }
    }
}
