//! Finds where a server's replies end, and looks inside complete ones.
//! Nesting is one counter of values still owed, so no depth can exhaust the stack.

use super::{number, short_header};

/// The peer does not speak RESP.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub length: usize,
    /// Whether it holds a type that RESP2 lacks.
    pub resp3: bool,
}

/// A scalar, or the header of an aggregate.
pub(super) struct Token<'a> {
    pub marker: u8,
    /// A string's content, or else the rest of the header line.
    pub text: &'a [u8],
    pub children: u64,
    pub end: usize,
}

/// Reads the token at `at`, or `None` if it is incomplete. No line ends before `searched`.
#[inline(always)]
fn token_after(input: &[u8], at: usize, searched: usize) -> Result<Option<Token<'_>>, Malformed> {
    let Some(&marker) = input.get(at) else { return Ok(None) };
    let (count, next) = match short_header(input, at + 1) {
        Some((count, next)) => (Some(count as i64), next),
        None if input[at..].starts_with(super::OK) => (None, at + super::OK.len()),
        None => {
            let from = searched.max(at);
            let Some(found) = memchr::memchr(b'\n', &input[from..]) else { return Ok(None) };
            let line = input.get(at + 1..from + found).and_then(|line| line.strip_suffix(b"\r")).ok_or(Malformed)?;
            (number(line), from + found + 1)
        }
    };
    let mut token = Token { marker, text: &input[at + 1..next - 2], children: 0, end: next };
    match (marker, count) {
        (b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(', _) | (b'$' | b'*', Some(-1)) => {}
        (b'$' | b'=' | b'!', Some(length @ 0..0x1_0000_0000)) => {
            token.end = next + length as usize + 2;
            let Some(content) = input.get(next..token.end) else { return Ok(None) };
            token.text = &content[..length as usize];
        }
        (b'*' | b'~' | b'>', Some(count @ 0..0x1_0000_0000)) => token.children = count as u64,
        (b'%', Some(count @ 0..0x1_0000_0000)) => token.children = 2 * count as u64,
        // An attribute is followed by the value that it describes.
        (b'|', Some(count @ 0..0x1_0000_0000)) => token.children = 2 * count as u64 + 1,
        _ => return Err(Malformed),
    }
    Ok(Some(token))
}

/// The token at `at` of a complete frame.
pub(super) fn token(frame: &[u8], at: usize) -> Option<Token<'_>> {
    token_after(frame, at, 0).ok()?
}

#[derive(Default)]
pub struct Scanner {
    at: usize,
    /// Values still owed, beside the one at `at`.
    owed: u64,
    searched: usize,
    resp3: bool,
}

impl Scanner {
    /// Measures the frame at the start of `input`. After `None`, the next input must begin with the same bytes.
    #[inline(always)]
    pub fn scan(&mut self, input: &[u8]) -> Result<Option<Frame>, Malformed> {
        while let Some(token) = token_after(input, self.at, self.searched)? {
            self.resp3 |= !matches!(token.marker, b'$' | b'+' | b':' | b'*' | b'-');
            self.at = token.end;
            match self.owed.saturating_add(token.children).checked_sub(1) {
                Some(owed) => self.owed = owed,
                None => return Ok(Some(Frame { length: token.end, resp3: std::mem::take(self).resp3 })),
            }
        }
        if let Some(b'+' | b'-') = input.get(self.at) {
            self.searched = input.len();
        }
        Ok(None)
    }
}

/// Splits whole frames that follow one another.
pub fn frames(mut input: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || {
        let length = Scanner::default().scan(input).ok()??.length;
        input.split_off(..length)
    })
}

/// The line that starts an aggregate.
pub fn head(frame: &[u8]) -> &[u8] {
    &frame[..token(frame, 0).map_or(0, |token| token.end)]
}

/// How many `elements` a frame has.
pub fn children(frame: &[u8]) -> usize {
    token(frame, 0).map_or(0, |token| token.children as usize)
}

/// The children of an aggregate. A map's keys and values alternate, and a scalar has none.
pub fn elements(frame: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    frames(token(frame, 0).map_or(&[], |token| &frame[token.end..]))
}

/// The value under a name in a map, or in the array that stands for one in RESP2.
pub fn field<'a>(frame: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut children = elements(frame);
    std::iter::from_fn(|| children.next().zip(children.next()))
        .find(|pair| text(pair.0) == name.as_bytes())
        .map(|pair| pair.1)
}

/// The content of a string or an error, or a number's digits.
pub fn text(frame: &[u8]) -> &[u8] {
    match token(frame, 0) {
        Some(Token { marker: b'=', text, .. }) => text.get(4..).unwrap_or_default(),
        Some(token) => token.text,
        None => &[],
    }
}

pub fn integer(frame: &[u8]) -> Option<i64> {
    number(frame.strip_circumfix(b":", b"\r\n")?)
}

pub fn is_error(frame: &[u8]) -> bool {
    matches!(frame.first(), Some(b'-' | b'!'))
}

pub fn is_null(frame: &[u8]) -> bool {
    matches!(frame, b"_\r\n" | b"$-1\r\n" | b"*-1\r\n")
}
