//! A client whose replies can't be matched to its requests, as after MONITOR or CLIENT REPLY OFF.
//! Bytes pass both ways until RESET. Any of them may be the reply to a write, so all links must prove themselves.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

use super::{Client, Outcome};
use crate::command::{Command, Kind, Pinned, Session};
use crate::engine::{BACKLOG, Closed, Effect, Engine};
use crate::resp::{Data, Encode, Limits, OwnedRequest, Parsed};
use crate::upstream::NodeId;

const NO_ROWS: &str =
    "ERR nearcache: this key stands for a row, which is out of reach after MONITOR or CLIENT REPLY until RESET";

/// What the commands that have passed may have done.
struct Passed {
    flushes: bool,
    /// The connection may be in the database whose keys stand for rows.
    may_be_at_rows: bool,
}

impl Passed {
    /// Whether Redis alone would lose a command's write, or answer nil for a row that exists.
    fn needs_origin(&self, engine: &Engine, command: Command) -> bool {
        self.may_be_at_rows && (engine.writes_to_origin(command) || engine.reads_origin(command))
    }
}

impl Client {
    pub(super) async fn go_opaque(&mut self, request: &OwnedRequest) -> Outcome {
        let node = self.home();
        self.pin_for(node, Kind::Pinned(Pinned::Opaque)).await?;
        if self.pins.on(node).pinging {
            self.call(node, &[b"PING"]).await?;
        }
        let (transaction, rows) = (self.pins.transaction.take(), self.config.upstream.url.database);
        let mut passed = Passed {
            flushes: transaction.as_ref().is_some_and(|transaction| transaction.effect.flushes()),
            may_be_at_rows: self.session.login.database == rows || transaction.is_some_and(|it| it.selects(rows)),
        };
        self.send(node, request.bytes());
        let outcome = poll_fn(|cx| self.poll_opaque(node, &mut passed, cx)).await;
        self.give_up_pins();
        outcome?;
        let needs_origin = |command: Command| passed.needs_origin(&self.handle.shared.lock(), command);
        if self.wire.take_if(Limits::Authenticated, needs_origin).is_some() {
            self.wire.output.tail().error(NO_ROWS);
            return Err(Closed::BadRequest.into());
        }
        // What stopped it is a RESET or a bad request, which is handled as for any client.
        Ok(())
    }

    fn poll_opaque(&mut self, node: NodeId, passed: &mut Passed, cx: &mut Context) -> Poll<Result<(), Closed>> {
        let limit = self.config.limits.request;
        let is_reset = |command: Command| command.kind == Kind::Session(Session::Reset) && command.has_valid_arity();
        let has_room = |client: &mut Self| client.pins.on(node).connection.output.len() < BACKLOG;
        let mut is_busy = has_room(self) && self.wire.poll_buffer(cx, limit)?;
        let mut engine = self.handle.shared.lock();
        let progress = engine.collect(self.handle.id, cx, &mut self.wire.output)?;
        if !self.pins.are_current(&engine) {
            return Poll::Ready(Err(Closed::UpstreamLost));
        }
        let pin = self.pins.on(node);
        while let Some(request) = self.wire.take_if(Limits::Authenticated, |command| {
            !pin.spent && !is_reset(command) && !passed.needs_origin(&engine, command)
        }) {
            let command = Command::new(request.view());
            let effect = engine.effect(command);
            engine.before(&effect);
            engine.count_commands(1);
            passed.flushes |= effect.flushes();
            passed.may_be_at_rows |= command.kind == Kind::Session(Session::Select);
            pin.connection.output.push(Data::Shared(request.bytes()));
        }
        drop(engine);
        let has_next = self.wire.parser.parse(&self.wire.input, Limits::Authenticated) != Ok(Parsed::Incomplete);
        let was_full = pin.connection.output.len() >= BACKLOG;
        let is_sent = pin.connection.poll_write(cx).map_err(|_| Closed::UpstreamLost)?.is_ready();
        is_busy |= was_full && pin.connection.output.len() < BACKLOG;
        if is_sent && !pin.spent && (has_next || self.wire.ended || progress.draining) {
            pin.spent = true;
            _ = Pin::new(&mut pin.connection.stream).poll_shutdown(cx);
        }
        let read = if self.wire.output.len() < BACKLOG { pin.connection.poll_read(cx) } else { Poll::Pending };
        if !pin.connection.input.is_empty() {
            let mut engine = self.handle.shared.lock();
            engine.after(&Effect::anything(), node, &[]);
            if passed.flushes {
                engine.purge();
            }
            self.wire.output.push(Data::Shared(pin.connection.input.split().freeze()));
        }
        match read {
            Poll::Ready(Err(_)) if pin.spent && has_next => return Poll::Ready(Ok(())),
            Poll::Ready(Err(_)) => return Poll::Ready(Err(Closed::Left)),
            _ => is_busy |= read.is_ready(),
        }
        let unwritten = self.wire.output.len();
        self.wire.poll_flush(cx)?;
        if is_busy || self.wire.output.len() < unwritten {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
