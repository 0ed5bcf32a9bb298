//! Bytes on their way to a socket. Small pieces are copied together and large ones are shared.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

/// Bytes that may be lent or shared.
#[derive(Clone)]
pub enum Data<'a> {
    Lent(&'a [u8]),
    Shared(Bytes),
}

impl Data<'_> {
    /// From this size on, sharing is cheaper than copying.
    pub const LARGE: usize = 8 * 1024;

    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Lent(bytes) => Bytes::copy_from_slice(bytes),
            Self::Shared(bytes) => bytes,
        }
    }
}

impl std::ops::Deref for Data<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl From<Vec<u8>> for Data<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Shared(bytes.into())
    }
}

thread_local! {
    /// The buffer that this thread last wrote out. It is still in the processor's cache, unlike a new allocation.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[inline]
fn recycle(mut buffer: Vec<u8>) {
    if (1..=128 * 1024).contains(&buffer.capacity()) {
        buffer.clear();
        SPARE.set(buffer);
    }
}

/// An empty `Output` holds no memory.
#[derive(Default)]
pub struct Output {
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: Vec<u8>,
    /// The size of the last batch, which the next one probably has too.
    hint: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The end of the output, to append to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.tail.capacity() == 0 {
            self.tail = SPARE.take();
            self.tail.reserve(std::mem::take(&mut self.hint));
        }
        &mut self.tail
    }

    #[inline(always)]
    pub fn push(&mut self, data: Data) {
        match data {
            Data::Shared(bytes) if bytes.len() >= Data::LARGE => {
                self.seal();
                self.chunk_bytes += bytes.len();
                self.chunks.push_back(bytes);
            }
            small => self.tail().extend_from_slice(&small),
        }
    }

    pub fn take(&mut self) -> Self {
        let hint = self.tail.len().min(128 * 1024);
        std::mem::replace(self, Self { hint, ..Self::default() })
    }

    /// Moves all of `later` to the end.
    #[inline]
    pub fn append(&mut self, later: &mut Self) {
        if later.is_empty() {
            return;
        }
        let later = later.take();
        if self.is_empty() {
            *self = later;
        } else {
            later.chunks.into_iter().for_each(|chunk| self.push(Data::Shared(chunk)));
            self.push(later.tail.into());
        }
    }

    pub fn into_bytes(mut self) -> Bytes {
        self.seal();
        if self.chunks.len() == 1 { self.chunks[0].clone() } else { self.chunks.make_contiguous().concat().into() }
    }

    /// Writes until nothing is left.
    pub fn poll_write(&mut self, cx: &mut Context, to: &mut (impl AsyncWrite + Unpin)) -> Poll<io::Result<()>> {
        let mut to = Pin::new(to);
        while !self.is_empty() {
            let written = if self.chunks.is_empty() {
                ready!(to.as_mut().poll_write(cx, &self.tail))?
            } else {
                let pieces = self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]);
                let slices: SmallVec<IoSlice, 64> = pieces.take(64).map(IoSlice::new).collect();
                ready!(to.as_mut().poll_write_vectored(cx, &slices))?
            };
            match written {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                all if all == self.len() => recycle(std::mem::take(self).tail),
                some => self.advance(some),
            }
        }
        to.poll_flush(cx)
    }

    fn advance(&mut self, mut count: usize) {
        self.seal();
        self.chunk_bytes -= count;
        while let Some(chunk) = self.chunks.front_mut() {
            if count < chunk.len() {
                return chunk.advance(count);
            }
            count -= chunk.len();
            self.chunks.pop_front();
        }
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.chunk_bytes += self.tail.len();
            self.chunks.push_back(std::mem::take(&mut self.tail).into());
        }
    }
}
