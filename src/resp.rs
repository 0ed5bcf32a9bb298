//! The wire format. Traffic stays raw bytes: nothing here recurses or builds a tree.

mod downgrade;
mod encode;
mod inline;
mod output;
mod reply;
mod request;

pub use downgrade::{Shape, downgrade};
pub use encode::{Encode, command, error};
pub use output::{Data, Output};
pub use reply::{Frame, Malformed, Scanner, children, elements, field, frames, head, integer, is_error, is_null, text};
pub use request::{BadRequest, Limits, Name, OwnedRequest, Parsed, Parser, Request, glance};

pub const OK: &[u8] = b"+OK\r\n";
pub const QUEUED: &[u8] = b"+QUEUED\r\n";
pub const NO_AUTH: &[u8] = b"-NOAUTH Authentication required.\r\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn version(self) -> &'static [u8] {
        match self {
            Self::Resp2 => b"2",
            Self::Resp3 => b"3",
        }
    }

    /// The reply for a missing string.
    pub fn nil(self) -> &'static [u8] {
        match self {
            Self::Resp2 => b"$-1\r\n",
            Self::Resp3 => b"_\r\n",
        }
    }

    /// Whether a reply needs no change. `resp3` says whether it holds a type that RESP2 lacks.
    #[inline]
    pub fn keeps(self, resp3: bool, shape: Shape) -> bool {
        self == Self::Resp3 || !(resp3 || shape == Shape::Pairs)
    }

    /// Gives a RESP3 reply the form that a client of this protocol expects.
    pub fn render(self, reply: &[u8], shape: Shape) -> Vec<u8> {
        match self {
            Self::Resp3 => reply.to_vec(),
            Self::Resp2 => {
                let mut out = Vec::with_capacity(reply.len());
                downgrade(reply, shape, &mut out);
                out
            }
        }
    }
}

/// Reads an integer as strictly as Redis does: no plus sign, no leading zero, no space.
pub fn number(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// Reads the digits and the line end of a short, well-formed header at `at`. Returns the number and the next offset.
#[inline(always)]
fn short_header(input: &[u8], at: usize) -> Option<(usize, usize)> {
    let digit = |byte: u8| usize::from(byte - b'0');
    match *input.get(at..)? {
        [a @ b'0'..=b'9', b'\r', b'\n', ..] => Some((digit(a), at + 3)),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ..] => Some((digit(a) * 10 + digit(b), at + 4)),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Some((digit(a) * 100 + digit(b) * 10 + digit(c), at + 5))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
