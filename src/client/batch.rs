//! The fast path: one read, one turn at the engine and one write for each batch of commands.

use std::mem::MaybeUninit;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::ReadBuf;

use super::Client;
use crate::command::{Command, Kind, Pinned};
use crate::engine::{BACKLOG, Closed, Engine, Placement, Progress};
use crate::resp::{BadRequest, Limits, OwnedRequest, Parsed, Parser};

/// A larger request goes on a pinned connection: a server may refuse it by closing the connection.
pub(super) const MAX_SHARED: usize = 1_000_000;
/// These bound how long one client keeps others waiting.
const TURN_COMMANDS: u64 = 2048;
const TURNS: usize = 4;

/// What a batch stopped at, when the engine can't take it.
pub(super) enum Next {
    /// The request at the start of the input.
    Alone,
    Bad(BadRequest),
}

enum Stop {
    /// More input is needed.
    Starved,
    /// The next command waits for replies, or for the client to read them.
    Held,
    Yield,
    At(Next),
}

impl Client {
    pub(super) fn poll_batches(&mut self, cx: &mut Context) -> Poll<Result<Next, Closed>> {
        let mut scratch = [MaybeUninit::uninit(); 16 * 1024];
        let mut wants_input = self.wire.input.is_empty();
        for _ in 0..TURNS {
            let mut fresh = ReadBuf::uninit(&mut scratch);
            let has_more = match (wants_input, self.wire.input.is_empty()) {
                (true, true) => self.wire.poll_read(cx, &mut fresh),
                (true, false) => self.wire.poll_buffer(cx, self.config.limits.request)?,
                (false, _) => !self.wire.ended,
            };
            let has_messages = self.pins.any() && self.poll_idle_pins(cx)?;
            let mut buffered = std::mem::take(&mut self.wire.input);
            let input = if buffered.is_empty() { fresh.filled() } else { &buffered[..] };
            let (used, stop, progress) = self.take_turn(input, has_more, cx);
            if used < input.len() {
                self.wire.input = if buffered.is_empty() {
                    BytesMut::from(&input[used..])
                } else {
                    buffered.advance(used);
                    buffered
                };
            }
            let progress = progress?;
            let unwritten = self.wire.output.len();
            self.wire.poll_flush(cx)?;
            let (is_blocked, has_written) = (!self.wire.output.is_empty(), self.wire.output.len() < unwritten);
            wants_input = is_blocked || matches!(stop, Stop::Starved);
            let is_between_jobs = || self.wire.input.is_empty() && !self.pins.is_in_transaction() && !has_more;
            match stop {
                Stop::At(next) => return Poll::Ready(Ok(next)),
                Stop::Starved if progress.idle && (self.wire.ended || (progress.draining && is_between_jobs())) => {
                    return Poll::Ready(Err(Closed::Left));
                }
                Stop::Starved if self.wire.parser.wanted() as u64 > self.config.limits.request => {
                    return Poll::Ready(Err(Closed::RequestLimit));
                }
                Stop::Yield => {}
                Stop::Held if has_written => {}
                _ if (wants_input && has_more) || (has_messages && has_written) => {}
                _ => return Poll::Pending,
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns how much of the input was taken.
    #[inline]
    fn take_turn(&mut self, input: &[u8], has_more: bool, cx: &Context) -> (usize, Stop, Result<Progress, Closed>) {
        let (id, limits) = (self.handle.id, self.access.limits());
        let shares = self.access.is_granted() && !self.pins.take_everything(self.session.protocol);
        let is_pinned = self.pins.any();
        let mut engine = self.handle.shared.lock();
        engine.begin_turn(id, self.wire.output.len(), input.len());
        if !std::sync::Arc::ptr_eq(&self.config, engine.config()) {
            self.config = engine.config().clone();
        }
        let largest = MAX_SHARED.min(self.config.limits.request as usize);
        let (mut used, mut count, mut prefetched) = (0, 0, 0);
        let stop = loop {
            if used >= prefetched {
                prefetched = used + engine.look_ahead(id, &input[used..]);
            }
            let rewritten;
            let (length, request) = match self.wire.parser.parse(&input[used..], limits) {
                Ok(Parsed::Request(length)) => (length, self.wire.parser.request(&input[used..used + length])),
                Ok(Parsed::Incomplete) => break Stop::Starved,
                Ok(Parsed::Blank(length)) => {
                    used += length;
                    continue;
                }
                Ok(Parsed::Rewritten(length, request)) => {
                    rewritten = request;
                    (length, rewritten.view())
                }
                Err(bad) => break Stop::At(Next::Bad(bad)),
            };
            let command = Command::new(request);
            if shares
                && command.kind.is_shared()
                && length <= largest
                && !(is_pinned && self.pins.claimant(command, engine.topology().is_cluster()).is_some())
            {
                if !engine.submit(id, command) {
                    break if engine.was_intercepted(id) { Stop::At(Next::Alone) } else { Stop::Held };
                }
                (used, count) = (used + length, count + 1);
            } else if self.wire.output.len() >= BACKLOG {
                break Stop::Held;
            } else if shares && command.kind == Kind::Pinned(Pinned::Multi) && !self.pins.is_in_transaction() {
                match find_block(&input[used..], &engine) {
                    Block::Whole(length, block) if engine.submit_block(id, &block) => {
                        (used, count) = (used + length, count + block.len() as u64);
                    }
                    Block::Whole(..) => break Stop::Held,
                    Block::Partial if has_more => break Stop::Starved,
                    Block::Partial | Block::Unfit => break Stop::At(Next::Alone),
                }
            } else {
                break Stop::At(Next::Alone);
            }
            if count >= TURN_COMMANDS {
                break Stop::Yield;
            }
        };
        engine.count_commands(count);
        let progress = engine.collect(id, cx, &mut self.wire.output);
        let is_current = !self.pins.any() || self.pins.are_current(&engine);
        drop(engine);
        self.wire.parser.trim();
        (used, stop, if is_current { progress } else { Err(Closed::UpstreamLost) })
    }
}

enum Block {
    /// Its length in the input, and its requests.
    Whole(usize, Vec<OwnedRequest>),
    Partial,
    Unfit,
}

/// Looks for a transaction that a link can carry, from the MULTI at the start of `input`.
fn find_block(input: &[u8], engine: &Engine) -> Block {
    let (mut parser, mut block, mut at) = (Parser::default(), Vec::new(), 0);
    loop {
        let request = match parser.parse(&input[at..], Limits::Authenticated) {
            Ok(Parsed::Request(length)) if at + length <= MAX_SHARED => {
                at += length;
                parser.take(Bytes::copy_from_slice(&input[at - length..at]))
            }
            Ok(Parsed::Incomplete) if input.len() <= MAX_SHARED => return Block::Partial,
            _ => return Block::Unfit,
        };
        let command = Command::new(request.view());
        let (kind, is_valid) = (command.kind, command.has_valid_arity());
        if engine.guards_write(command) || engine.reads_origin(command) {
            return Block::Unfit;
        }
        block.push(request);
        match kind {
            Kind::Pinned(Pinned::Multi) if is_valid && block.len() == 1 => {}
            Kind::Pinned(Pinned::Exec) if is_valid => break,
            _ if kind.is_shared() => {}
            _ => return Block::Unfit,
        }
    }
    match engine.place(block.iter().map(|request| Command::new(request.view()))) {
        Placement::Scattered => Block::Unfit,
        _ => Block::Whole(at, block),
    }
}
