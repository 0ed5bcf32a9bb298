//! What a link receives. Replies and invalidations are applied in wire order.

use bytes::Bytes;

use super::Engine;
use super::link::{Expect, LinkId};
use super::queue::{OpRef, Role};
use super::split::requests;
use crate::clock::Time;
use crate::command::Command;
use crate::hot;
use crate::resp::{self, Data, Encode, Malformed, OwnedRequest, Protocol, Shape};

impl Engine {
    /// Takes one frame. `resp3` says whether it holds a type that RESP2 lacks.
    #[inline(always)]
    pub(super) fn receive(&mut self, id: LinkId, frame: Data, resp3: bool) -> Result<(), Malformed> {
        if frame[0] == b'>' {
            self.pushed(id, &frame);
            return Ok(());
        }
        let link = &mut self.links[id];
        let answered = link.pipeline.answer().ok_or(Malformed)?;
        // A server that is loading or busy answers with errors, and may be holding invalidations back.
        if !resp::is_error(&frame) {
            link.synced_at = answered.sent;
        }
        if answered.ends_batch {
            let round_trip = self.now.since(answered.sent);
            link.quickest = link.quickest.min(round_trip);
            self.counts.latency.observe(round_trip.as_secs_f64());
        }
        match answered.expected {
            Expect::Op(op) => self.op_answered(id, op, frame, resp3),
            Expect::Copy(op, key) => {
                if self.copy_answered(id, op, key, &frame) {
                    self.op_answered(id, op, frame, resp3);
                }
            }
            Expect::Sharing(command) => self.sharing_answered(id, command, &frame, answered.sent),
            Expect::Piece => link.pieces.extend_from_slice(&frame),
            Expect::Fetch(fetch, step) => self.fetch_answered(fetch, step, frame, resp3, answered.sent),
            Expect::Proof if resp::is_error(&frame) => self.dismiss_waiters(id),
            Expect::Tracking => self.tracking_answered(id, &frame),
            Expect::Nodes => self.nodes_answered(id, &frame),
            Expect::Slots => self.slots_answered(id, &frame),
            Expect::Proof | Expect::Nothing => {}
        }
        Ok(())
    }

    fn pushed(&mut self, id: LinkId, push: &[u8]) {
        let mut parts = resp::elements(push);
        match (parts.next().map(resp::text), parts.next()) {
            (Some(b"invalidate"), Some(keys)) if resp::is_null(keys) => {
                self.cache.flush_link(id as u32);
                self.guards.watches.ring_all();
                self.metrics.flushes.inc();
            }
            (Some(b"invalidate"), Some(keys)) => {
                resp::elements(keys).for_each(|key| self.invalidate(self.cache.key(resp::text(key)), Some(id)));
            }
            _ => {}
        }
    }

    #[inline]
    fn op_answered(&mut self, id: LinkId, op: OpRef, mut reply: Data, mut resp3: bool) {
        let queue = &mut self.queues[op.queue as usize];
        let protocol = queue.protocol;
        let found = queue.op(op.number);
        let (traits, slot, mut shape, was_moved) = (found.traits, found.slot, found.shape, found.attempts > 0);
        if matches!(found.role, Role::Block) {
            let (pieces, request) = (std::mem::take(&mut self.links[id].pieces), queue.request(op.number));
            // A transaction that is redirected at any step has run nothing.
            let steps = resp::frames(&pieces).chain([&reply[..]]).filter(|_| resp::is_error(&reply));
            if let Some(redirect) = steps.into_iter().find_map(|step| self.redirect(id, Some(slot), step)) {
                return self.follow(op, redirect);
            }
            (reply, resp3, shape) = (render_block(request, pieces, &reply, protocol).into(), false, Shape::Plain);
        } else if let Some(redirect) = self.redirect(id, Some(slot), &reply) {
            return self.follow(op, redirect);
        }
        // Another link may have fetched the old value while this write was on its way.
        let has_rivals = self.identities.len() > 1 || was_moved || self.links[id].retired;
        if traits.writes && (self.copies.enabled || (has_rivals && !self.cache.is_empty())) {
            self.invalidate_written(op);
        }
        if traits.writes && self.announces() {
            self.announce_written(op);
        }
        self.raise_floors(traits, self.links[id].node.id, Some(id), &reply);
        if traits.unnamed_keys {
            self.await_own_invalidations(id);
        }
        if reply.len() >= hot::BIG {
            let request = OwnedRequest::parse(self.queues[op.queue as usize].request(op.number));
            self.note_reply(op.queue as usize, Command::new(request.view()), &reply);
        }
        if protocol.keeps(resp3, shape) {
            return self.complete(op, reply);
        }
        let mut rendered = std::mem::take(&mut self.scratch);
        resp::downgrade(&reply, shape, &mut rendered);
        if rendered.len() >= Data::LARGE {
            return self.complete(op, rendered.into());
        }
        self.complete(op, Data::Lent(&rendered));
        rendered.clear();
        self.scratch = rendered;
    }

    pub(super) fn invalidate_written(&mut self, op: OpRef) {
        for request in requests(self.queues[op.queue as usize].request(op.number)) {
            self.before(&self.effect(Command::new(request.view())));
        }
    }

    /// Redis sends a connection the invalidations of its own write after the reply, and before the next reply.
    /// Until that one the link proves nothing, except to the reads that were already waiting.
    fn await_own_invalidations(&mut self, id: LinkId) {
        self.serve_waiters(id);
        self.links[id].synced_at = Time::ZERO;
    }

    /// Ends a link's turn. One whose entries are in demand starts to prove itself before a read has to wait.
    pub(super) fn replies_ended(&mut self, id: LinkId) {
        self.serve_waiters(id);
        let link = &self.links[id];
        let in_demand = link.hit_at >= self.oldest_proof;
        if link.synced_at == Time::ZERO
            && in_demand
            && !link.pipeline.will_prove(Time::ZERO)
            && self.cache.admission.afford(1)
        {
            self.request(id, &[b"PING"], Expect::Proof);
        }
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, op: OpRef, reply: Data) {
        if !self.shadows.is_empty() {
            self.compare_shadow(op, &reply);
        }
        self.queues[op.queue as usize].finish(op.number, reply);
        self.settle(op.queue as usize);
    }
}

/// All the replies of a block. Each element of EXEC's follows its own command's shape.
fn render_block(request: Bytes, mut pieces: Vec<u8>, exec: &[u8], protocol: Protocol) -> Vec<u8> {
    if protocol == Protocol::Resp3 {
        pieces.extend_from_slice(exec);
        return pieces;
    }
    let shapes: Vec<_> = requests(request).map(|request| Command::new(request.view()).shape()).collect();
    let mut out = Vec::with_capacity(pieces.len() + exec.len());
    resp::frames(&pieces).zip(&shapes).for_each(|(piece, &shape)| resp::downgrade(piece, shape, &mut out));
    if exec[0] == b'*' && !resp::is_null(exec) {
        out.array(resp::children(exec));
        resp::elements(exec).zip(&shapes[1..]).for_each(|(result, &shape)| resp::downgrade(result, shape, &mut out));
    } else {
        resp::downgrade(exec, Shape::NullArrays, &mut out);
    }
    out
}
