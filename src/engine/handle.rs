//! A client's place in the engine, held by its connection or by a task of the proxy's own.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::identity::OWN;
use super::link::{Expect, LinkState};
use super::queue::{NO_SLOT, Op, OpRef, Queue, Role};
use super::{Carrier, Engine, QueueId, Shared};
use crate::command::Command;
use crate::resp::{Output, OwnedRequest, Shape};
use crate::upstream::{Layout, Login};

/// Why a client's connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    /// The client left, or was asked to.
    Left,
    /// The fate of a write is unknown, or the client's state on the server is gone.
    UpstreamLost,
    RequestLimit,
    OutputLimit,
    BadRequest,
}

/// What a client learns at the end of its turn.
#[derive(Clone, Copy)]
pub struct Progress {
    /// Every command is answered.
    pub idle: bool,
    pub draining: bool,
}

pub struct Handle {
    pub shared: Arc<Shared>,
    pub id: QueueId,
}

impl Handle {
    /// It starts with the sidecar's own credentials, in RESP2.
    pub fn new(shared: Arc<Shared>) -> Self {
        let mut engine = shared.lock();
        engine.identities[OWN as usize].clients += 1;
        let id = engine.queues.insert(Queue::default());
        drop(engine);
        Self { shared, id }
    }

    /// A handle for commands of the proxy's own, which bypass the local tier. The error is a reply.
    pub fn own(shared: Arc<Shared>, login: &Login) -> Result<Self, Bytes> {
        let handle = Self::new(shared);
        let mut engine = handle.shared.lock();
        (engine.queues[handle.id].is_own, engine.queues[handle.id].bypass) = (true, true);
        let outcome = engine.act_as(handle.id, login);
        drop(engine);
        outcome.map(|()| handle)
    }

    /// Another handle with the same identity and protocol.
    pub fn twin(&self) -> Self {
        let mut engine = self.shared.lock();
        let (mut queue, Queue { identity, protocol, .. }) = (Queue::default(), &engine.queues[self.id]);
        (queue.identity, queue.protocol) = (*identity, *protocol);
        engine.identities[queue.identity as usize].clients += 1;
        Self { shared: self.shared.clone(), id: engine.queues.insert(queue) }
    }

    /// Runs a command that a link can carry, as if the client had sent it. Nothing else may be unanswered.
    pub async fn ask(&mut self, args: &[&[u8]]) -> Result<Bytes, Closed> {
        let request = OwnedRequest::of(args);
        self.run(|engine, id| engine.submit(id, Command::new(request.view()))).await
    }

    /// Like `ask`, for a pipeline.
    pub async fn ask_all(&mut self, requests: &[OwnedRequest]) -> Result<Vec<Bytes>, Closed> {
        self.ask_commands(&requests.iter().map(|request| Command::new(request.view())).collect::<Vec<_>>()).await
    }

    pub async fn ask_commands(&mut self, commands: &[Command<'_>]) -> Result<Vec<Bytes>, Closed> {
        let mut unsent = commands.iter().peekable();
        let replies = self.run(|engine, id| {
            while unsent.next_if(|&&command| engine.submit(id, command)).is_some() {}
            unsent.peek().is_none()
        });
        let replies = replies.await?;
        Ok(crate::resp::frames(&replies).map(|reply| replies.slice_ref(reply)).collect())
    }

    /// Sends a command that touches no key on the connection that carried earlier writes, if it is still open.
    pub async fn ask_carrier(&mut self, carrier: Carrier, request: &[u8]) -> Result<Bytes, Closed> {
        self.run(|engine, id| {
            engine.submit_to(id, carrier, request);
            true
        })
        .await
    }

    /// Calls `submit` until it has been taken, and returns all the replies that follow.
    pub async fn run(&mut self, mut submit: impl FnMut(&mut Engine, QueueId) -> bool) -> Result<Bytes, Closed> {
        let (mut taken, mut output) = (false, Output::default());
        poll_fn(|cx| {
            let mut engine = self.shared.lock();
            // Taking the replies first makes room for more commands.
            engine.collect(self.id, cx, &mut output)?;
            engine.queues[self.id].unwritten = 0;
            engine.queues[self.id].passage.in_batch = false;
            taken = taken || submit(&mut engine, self.id);
            if !taken && !engine.queues[self.id].output.is_empty() {
                cx.waker().wake_by_ref();
            }
            let progress = engine.collect(self.id, cx, &mut output)?;
            if taken && progress.idle { Poll::Ready(Ok(output.take().into_bytes())) } else { Poll::Pending }
        })
        .await
    }

    /// Waits until the first attempt to reach the upstream has an outcome.
    pub async fn settled(&mut self) -> Result<(), Closed> {
        self.run(Engine::is_settled).await.map(drop)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut engine = self.shared.lock();
        engine.queues[self.id].abandoned = true;
        engine.settle(self.id);
    }
}

impl Engine {
    /// Starts a client's turn. Its socket has `unwritten` bytes left to take.
    #[inline]
    pub fn begin_turn(&mut self, id: QueueId, unwritten: usize, input: usize) {
        let queue = &mut self.queues[id];
        (queue.unwritten, queue.batch_size, queue.waker) = (unwritten, input, None);
        queue.passage.in_batch = true;
        if input > 0 {
            self.gathering.note(queue.answered_at, self.now, &self.config);
        }
    }

    /// Ends a client's turn: hands over the replies that are ready, and wakes it when there is news.
    #[inline]
    pub fn collect(&mut self, id: QueueId, cx: &Context, output: &mut Output) -> Result<Progress, Closed> {
        let queue = &mut self.queues[id];
        output.append(&mut queue.output);
        if !output.is_empty() {
            queue.answered_at = self.now;
        }
        queue.waker = Some(cx.waker().clone());
        if output.len() + queue.held > self.config.limits.output as usize {
            queue.closed = Some(Closed::OutputLimit);
        }
        queue.closed.map_or(Ok(Progress { idle: queue.is_idle(), draining: self.draining }), Err)
    }

    /// The links that carried a client's writes.
    pub fn carriers(&self, id: QueueId) -> Vec<Carrier> {
        self.queues[id].carriers.to_vec()
    }

    pub fn is_settled(&mut self, id: QueueId) -> bool {
        if self.topology.layout != Layout::Unknown {
            return true;
        }
        let link = self.link_to(self.queues[id].identity, self.home(id));
        !matches!(self.links[link].state, LinkState::Connecting) || self.stall(id)
    }

    /// Has a client woken when a link connects or fails. Returns false, for a command that is not taken.
    pub(super) fn stall(&mut self, id: QueueId) -> bool {
        if !std::mem::replace(&mut self.queues[id].stalled, true) {
            self.stalled.push(id);
        }
        false
    }

    fn submit_to(&mut self, id: QueueId, carrier: Carrier, request: &[u8]) {
        let queue = &mut self.queues[id];
        if self.links.get(carrier.link).is_none_or(|link| link.connection != carrier.connection) {
            queue.closed = Some(Closed::UpstreamLost);
            return;
        }
        // Counting as a write keeps it from being sent again on another connection.
        let mut op = Op::new(Role::Whole, Default::default(), Shape::Plain, NO_SLOT);
        op.traits.writes = true;
        let number = queue.push(op, request, carrier.link);
        self.enqueue(carrier.link, Expect::Op(OpRef { queue: id as u32, number })).extend_from_slice(request);
    }

    /// Follows every change to a queue's ops that its client did not make.
    #[inline(always)]
    pub(super) fn settle(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        if queue.tally.bounced > 0 && queue.tally.in_flight == 0 {
            self.schedule_replay(id);
        } else if queue.abandoned {
            queue.output = Output::default();
            if queue.is_idle() {
                let identity = self.queues.remove(id).identity;
                self.identities[identity as usize].release(self.now);
            }
        } else if let Some(waker) = queue.waker.take() {
            self.wakers.push(waker);
        }
    }
}
