//! A client's socket, with its unparsed input and unwritten replies. An idle one holds no buffer.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};

use crate::command::Command;
use crate::engine::Closed;
use crate::resp::{Limits, Output, OwnedRequest, Parsed, Parser};
use crate::upstream::{Stream, poll_append};

pub(super) struct Wire {
    stream: Stream,
    pub input: BytesMut,
    pub parser: Parser,
    pub output: Output,
    /// The client has sent its last byte.
    pub ended: bool,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self { stream, input: BytesMut::new(), parser: Parser::default(), output: Output::default(), ended: false }
    }

    /// Reads until `buffer` is full or the socket is empty. Returns whether the socket may have more.
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context, buffer: &mut ReadBuf) -> bool {
        while !self.ended && buffer.remaining() > 0 {
            let before = buffer.filled().len();
            match Pin::new(&mut self.stream).poll_read(cx, buffer) {
                Poll::Pending => return false,
                Poll::Ready(outcome) => self.ended = outcome.is_err() || buffer.filled().len() == before,
            }
        }
        !self.ended
    }

    /// Reads once into `input`. Returns whether the socket may have more.
    pub fn poll_buffer(&mut self, cx: &mut Context, limit: u64) -> Result<bool, Closed> {
        if self.input.len() as u64 > limit {
            return Err(Closed::RequestLimit);
        }
        if self.ended {
            return Ok(false);
        }
        let room = self.parser.wanted().max(self.input.len()).clamp(512, 256 * 1024);
        let Poll::Ready(read) = poll_append(cx, &mut self.stream, &mut self.input, room) else { return Ok(false) };
        self.ended = !matches!(read, Ok(1..));
        Ok(!self.ended)
    }

    /// Writes what the socket will take.
    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context) -> Result<(), Closed> {
        if !self.output.is_empty()
            && let Poll::Ready(Err(_)) = self.output.poll_write(cx, &mut self.stream)
        {
            self.output = Output::default();
            return Err(Closed::Left);
        }
        Ok(())
    }

    /// Writes, and reads if asked to `listen`. It also reads while the client is not reading: many clients write
    /// a whole pipeline first.
    pub fn poll_exchange(&mut self, cx: &mut Context, limit: u64, listen: bool) -> Result<(), Closed> {
        self.poll_flush(cx)?;
        while (listen || !self.output.is_empty()) && self.poll_buffer(cx, limit)? {}
        Ok(())
    }

    /// Takes the next request out of the input, if it is complete and `wanted`.
    pub fn take_if(&mut self, limits: Limits, wanted: impl FnOnce(Command) -> bool) -> Option<OwnedRequest> {
        loop {
            match self.parser.parse(&self.input, limits) {
                Ok(Parsed::Blank(length)) => self.input.advance(length),
                Ok(Parsed::Request(length)) => {
                    return wanted(Command::new(self.parser.request(&self.input[..length])))
                        .then(|| self.parser.take(self.input.split_to(length).freeze()));
                }
                Ok(Parsed::Rewritten(length, request)) => {
                    return wanted(Command::new(request.view())).then(|| self.input.advance(length)).map(|()| *request);
                }
                Ok(Parsed::Incomplete) | Err(_) => return None,
            }
        }
    }

    /// Writes the last replies, for as long as the client keeps taking them.
    pub async fn finish(&mut self, patience: Duration) {
        while !self.output.is_empty() {
            let before = self.output.len();
            let written =
                tokio::time::timeout(patience, poll_fn(|cx| self.output.poll_write(cx, &mut self.stream))).await;
            if matches!(written, Ok(Err(_))) || self.output.len() == before {
                return;
            }
        }
    }
}
