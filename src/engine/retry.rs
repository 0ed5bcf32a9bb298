//! Sending commands again after a redirect or a lost link.
//! A client's bounced ops go one at a time, in order, once nothing else of its is in flight.

use bytes::Bytes;

use super::link::{Expect, LinkState};
use super::queue::{OpRef, Role, State};
use super::split::requests;
use super::{Engine, QueueId};
use crate::resp::Data;
use crate::upstream::{NodeRef, Redirect};

/// After this many attempts in a row, each further one waits for a tick.
const PROMPT_ATTEMPTS: u8 = 3;

pub const UNSETTLED: &[u8] = b"-ERR nearcache: the command was redirected or lost until upstream.timeout passed\r\n";

impl Engine {
    pub(super) fn follow(&mut self, op: OpRef, redirect: Redirect) {
        let ask = match redirect {
            Redirect::Moved(..) => None,
            Redirect::Ask(_, endpoint) => Some(self.master_at(endpoint)),
            Redirect::TryAgain => {
                let attempts = &mut self.queues[op.queue as usize].op(op.number).attempts;
                *attempts = PROMPT_ATTEMPTS.max(*attempts);
                None
            }
        };
        self.bounce(op, ask);
    }

    pub(super) fn bounce(&mut self, op: OpRef, ask: Option<NodeRef>) {
        self.shadows.remove(&op);
        self.queues[op.queue as usize].set_state(op.number, State::Bounced { ask });
        self.settle(op.queue as usize);
    }

    /// Replays run from the upkeep task, so that no link is written to while it is being torn down.
    pub(super) fn schedule_replay(&mut self, id: QueueId) {
        if !std::mem::replace(&mut self.queues[id].replaying, true) {
            self.replays.push(id);
            self.wakers.extend(self.upkeep.waker.take());
        }
        self.wake(id);
    }

    /// `paused` says whether the ops that must wait a moment have done so.
    pub(super) fn run_replays(&mut self, paused: bool) {
        for id in std::mem::take(&mut self.replays) {
            if self.replay(id, paused) {
                self.queues[id].replaying = false;
                self.settle(id);
            } else {
                self.replays.push(id);
            }
        }
    }

    /// Returns false if the next op has to wait.
    fn replay(&mut self, id: QueueId, paused: bool) -> bool {
        while let Some(number) = self.queues[id].first_bounced() {
            let queue = &mut self.queues[id];
            let (identity, request, is_closed) = (queue.identity, queue.request(number), queue.closed.is_some());
            let op = queue.op(number);
            let (State::Bounced { ask }, slot, attempts) = (&op.state, op.slot, op.attempts) else { unreachable!() };
            let ask = ask.filter(|&node| self.topology.is_current(node));
            if attempts >= PROMPT_ATTEMPTS && ask.is_none() && !paused {
                return false;
            }
            op.attempts = attempts.saturating_add(1);
            let count = if matches!(op.role, Role::Block) { requests(request.clone()).count() } else { 1 };
            let since = queue.bouncing.filter(|&(op, _)| op == number).map_or(self.now, |(_, since)| since);
            queue.bouncing = Some((number, since));
            let link = self.link_to(identity, ask.map_or_else(|| self.owner(id, slot), |node| node.id));
            let error = match &self.links[link].state {
                _ if is_closed => Bytes::new(),
                LinkState::Down(error) => error.reply(),
                _ if self.now > since + self.config.upstream.timeout => Bytes::from_static(UNSETTLED),
                _ => {
                    let op = OpRef { queue: id as u32, number };
                    self.queues[id].set_state(number, State::Sent);
                    self.queues[id].tally.lane = None;
                    // The ops behind it were routed by an older topology, and new commands wait for them all.
                    self.queues[id].epoch = self.topology.epoch.wrapping_sub(1);
                    self.invalidate_written(op);
                    if ask.is_some() {
                        self.request(link, &[b"ASKING"], Expect::Nothing);
                    }
                    self.forward(op, link, &request, count);
                    break;
                }
            };
            self.queues[id].finish(number, Data::Shared(error.repeat(count).into()));
        }
        true
    }
}
