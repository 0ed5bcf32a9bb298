//! A socket to a server, with its unread replies and unwritten requests.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes, BytesMut};
use prometheus::IntGauge;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use crate::resp::{Encode, Malformed, Output, Scanner};

pub trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

pub type Stream = Box<dyn Io>;

/// The most that one read takes in, so that other tasks get their turn during a huge reply.
const MAX_READ: usize = 256 * 1024;

/// Reads into the end of `buffer`, with at least `room` to read into.
pub fn poll_append(cx: &mut Context, from: &mut Stream, buffer: &mut BytesMut, room: usize) -> Poll<io::Result<usize>> {
    buffer.reserve(room);
    pin!(from.read_buf(&mut buffer.limit(MAX_READ))).poll(cx)
}

pub struct Connection {
    pub stream: Stream,
    pub input: BytesMut,
    pub scanner: Scanner,
    pub output: Output,
    /// How much room the next read gets. It follows the size of the reads before it.
    room: usize,
    open: IntGauge,
}

impl Connection {
    pub fn new(stream: Stream, open: IntGauge) -> Self {
        open.inc();
        Self { stream, input: BytesMut::new(), scanner: Scanner::default(), output: Output::default(), room: 0, open }
    }

    /// Reads more input. The end of the stream is an error.
    pub fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let room = self.room.clamp(2048, MAX_READ);
        if self.input.is_empty() && self.input.try_reclaim(4 * room) {
            self.input = BytesMut::new();
        }
        match ready!(poll_append(cx, &mut self.stream, &mut self.input, room))? {
            0 => Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection"))),
            read => {
                self.room = (2 * read).max(self.room - self.room / 8);
                Poll::Ready(Ok(()))
            }
        }
    }

    pub fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.output.poll_write(cx, &mut self.stream)
    }

    /// Takes the next whole frame out of the input.
    pub fn frame(&mut self) -> io::Result<Option<Bytes>> {
        Ok(self.scanner.scan(&self.input)?.map(|frame| self.input.split_to(frame.length).freeze()))
    }

    pub async fn receive(&mut self) -> io::Result<Bytes> {
        loop {
            match self.frame()? {
                Some(frame) => return Ok(frame),
                None => std::future::poll_fn(|cx| self.poll_read(cx)).await?,
            }
        }
    }

    /// Sends one command by itself and waits for its reply.
    pub async fn call(&mut self, args: &[&[u8]]) -> io::Result<Bytes> {
        self.output.tail().command(args);
        std::future::poll_fn(|cx| self.poll_write(cx)).await?;
        self.receive().await
    }

    /// Whether the server has neither closed it nor sent anything.
    pub fn is_quiet(&mut self) -> bool {
        self.input.is_empty() && self.poll_read(&mut Context::from_waker(std::task::Waker::noop())).is_pending()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.open.dec();
    }
}

impl From<Malformed> for io::Error {
    fn from(_: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, "the server's reply is not RESP")
    }
}
