//! Finds the arguments of clients' requests, resuming where it stopped.
//! It accepts and refuses what Redis does, since a request that Redis refuses would end a shared link.

use std::ops::Range;

use bytes::Bytes;

use super::{Encode, command, inline, number, short_header};

const MAX_LINE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limits {
    /// Redis's limits before AUTH: 10 arguments of 16 KiB.
    Unauthenticated,
    Authenticated,
}

/// The text of the protocol error that ends a connection.
#[derive(Debug, PartialEq, Eq)]
pub struct BadRequest(Vec<u8>);

impl BadRequest {
    pub fn new(cause: impl AsRef<[u8]>) -> Self {
        let mut reply = Vec::new();
        reply.error([b"ERR Protocol error: ", cause.as_ref()].concat());
        Self(reply)
    }

    pub fn reply(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// This many bytes are a request that can be forwarded as it is. [`Parser::request`] gives its arguments.
    Request(usize),
    /// This many bytes are an inline request, or one with odd line ends, and here is its canonical form.
    Rewritten(usize, Box<OwnedRequest>),
    /// This many bytes hold no command and get no reply.
    Blank(usize),
    Incomplete,
}

#[derive(Default)]
pub struct Parser {
    args: Vec<Range<usize>>,
    /// The offset of the next argument's header, or 0 between requests.
    at: usize,
    missing: usize,
    odd_line_ends: bool,
    /// How far the search for the current line's end has come.
    searched: usize,
    wanted: usize,
}

impl Parser {
    /// Parses the request at the start of `input`. After `Incomplete`, the next input must begin with the same bytes.
    #[inline(always)]
    pub fn parse(&mut self, input: &[u8], limits: Limits) -> Result<Parsed, BadRequest> {
        match (self.at == 0 && self.searched == 0 && limits == Limits::Authenticated).then(|| self.short(input)) {
            Some(Some(length)) => Ok(Parsed::Request(length)),
            _ if input.is_empty() => Ok(Parsed::Incomplete),
            _ => self.any(input, limits),
        }
    }

    /// The length of a request that is complete, well formed and has no long argument, as nearly all are.
    #[inline(always)]
    fn short(&mut self, input: &[u8]) -> Option<usize> {
        let (count, mut at) = short_header(input, 1).filter(|&(count, _)| input[0] == b'*' && count > 0)?;
        self.args.clear();
        for _ in 0..count {
            let (length, start) = short_header(input, at + 1).filter(|_| input[at] == b'$')?;
            at = start + length + 2;
            input.get(at - 2..at).filter(|&end| end == b"\r\n")?;
            self.args.push(start..at - 2);
        }
        Some(at)
    }

    fn any(&mut self, input: &[u8], limits: Limits) -> Result<Parsed, BadRequest> {
        if self.at == 0 {
            let (count, next) = match input.first() {
                None => return Ok(Parsed::Incomplete),
                Some(b'*') => match self.header(input, 0, "too big mbulk count string")? {
                    None => return Ok(Parsed::Incomplete),
                    Some((Some(count), next)) if count <= i32::MAX.into() => (count, next),
                    Some(_) => return Err(BadRequest::new("invalid multibulk length")),
                },
                Some(_) => return self.inline(input),
            };
            if count <= 0 {
                return Ok(Parsed::Blank(next));
            }
            if count > 10 && limits == Limits::Unauthenticated {
                return Err(BadRequest::new("unauthenticated multibulk length"));
            }
            self.args.clear();
            (self.at, self.missing) = (next, count as usize);
        }
        while self.missing > 0 {
            let Some((length, start)) = self.header(input, self.at, "too big bulk count string")? else {
                return Ok(Parsed::Incomplete);
            };
            if input[self.at] != b'$' {
                return Err(BadRequest::new([b"expected '$', got '", &input[self.at..=self.at], b"'"].concat()));
            }
            let Some(length @ 0..=0x2000_0000) = length else { return Err(BadRequest::new("invalid bulk length")) };
            if length > 16 * 1024 && limits == Limits::Unauthenticated {
                return Err(BadRequest::new("unauthenticated bulk length"));
            }
            let end = start + length as usize;
            let Some(line_end) = input.get(end..end + 2) else {
                self.wanted = end + 2;
                return Ok(Parsed::Incomplete);
            };
            self.odd_line_ends |= line_end != b"\r\n";
            self.args.push(start..end);
            (self.at, self.missing) = (end + 2, self.missing - 1);
        }
        let length = std::mem::take(&mut self.at);
        self.wanted = 0;
        if std::mem::take(&mut self.odd_line_ends) {
            let args: Vec<_> = self.request(input).args().collect();
            return Ok(Parsed::Rewritten(length, Box::new(OwnedRequest::of(&args))));
        }
        Ok(Parsed::Request(length))
    }

    /// The request that `parse` just found in `raw`.
    #[inline]
    pub fn request<'a>(&'a self, raw: &'a [u8]) -> Request<'a> {
        Request { raw, args: &self.args }
    }

    /// The request in `raw`, which is known to be one canonical request.
    pub fn canonical<'a>(&'a mut self, raw: &'a [u8]) -> Request<'a> {
        let parsed = self.parse(raw, Limits::Authenticated);
        debug_assert_eq!(parsed, Ok(Parsed::Request(raw.len())));
        self.request(raw)
    }

    /// Like [`Self::request`], for a request that outlives the parser's next call.
    pub fn take(&mut self, raw: Bytes) -> OwnedRequest {
        OwnedRequest { raw, args: std::mem::take(&mut self.args) }
    }

    /// The least length that the incomplete request is known to have.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// Gives back the memory that a request with many arguments left behind.
    pub fn trim(&mut self) {
        if self.at == 0 && self.args.capacity() > 128 {
            self.args = Vec::new();
        }
    }

    /// The number after the marker at `at`, if it is one, and the offset after its line.
    #[inline(always)]
    fn header(&mut self, input: &[u8], at: usize, too_big: &str) -> Result<Option<(Option<i64>, usize)>, BadRequest> {
        if let Some((number, next)) = short_header(input, at + 1) {
            self.searched = 0;
            return Ok(Some((Some(number as i64), next)));
        }
        let Some(end) = self.line_end(input, at, b'\r', too_big)? else { return Ok(None) };
        let Some(&after) = input.get(end + 1) else { return Ok(None) };
        self.odd_line_ends |= after != b'\n';
        Ok(Some((input.get(at + 1..end).and_then(number), end + 2)))
    }

    fn line_end(&mut self, input: &[u8], at: usize, end: u8, too_big: &str) -> Result<Option<usize>, BadRequest> {
        let from = at.max(std::mem::take(&mut self.searched));
        match memchr::memchr(end, &input[from..]) {
            Some(found) => Ok(Some(from + found)),
            None if input.len() - at > MAX_LINE => Err(BadRequest::new(too_big)),
            None => {
                self.searched = input.len();
                Ok(None)
            }
        }
    }

    #[cold]
    fn inline(&mut self, input: &[u8]) -> Result<Parsed, BadRequest> {
        let Some(end) = self.line_end(input, 0, b'\n', "too big inline request")? else {
            return Ok(Parsed::Incomplete);
        };
        let words = inline::split(&input[..end]).ok_or_else(|| BadRequest::new("unbalanced quotes in request"))?;
        let args: Vec<_> = words.iter().map(Vec::as_slice).collect();
        Ok(match args[..] {
            [] => Parsed::Blank(end + 1),
            _ => Parsed::Rewritten(end + 1, Box::new(OwnedRequest::of(&args))),
        })
    }
}

/// A quick look at a short request, which checks nothing: its name, its other arguments as they are on the wire,
/// and what follows it.
#[inline(always)]
pub fn glance(input: &[u8]) -> Option<(Name<'_>, &[u8], &[u8])> {
    let (count, at) = short_header(input, 1)?;
    let (length, start) = short_header(input, at + 1)?;
    let mut at = start + length + 2;
    for _ in 1..count {
        let (length, start) = short_header(input, at + 1)?;
        at = start + length + 2;
    }
    let (request, rest) = input.split_at_checked(at)?;
    Some((Name::at(input, start..start + length), &request[start + length + 2..], rest))
}

/// A command's name, with its first eight bytes as one word in which letters are lower case.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a [u8],
    pub word: u64,
}

impl<'a> Name<'a> {
    pub const fn new(text: &'a [u8]) -> Self {
        let (mut word, mut at) = (0, 0);
        while at < text.len() && at < 8 {
            word |= (text[at] as u64 | 0x20) << (8 * at);
            at += 1;
        }
        Self { text, word }
    }

    #[inline(always)]
    fn at(raw: &'a [u8], range: Range<usize>) -> Self {
        let text = &raw[range.clone()];
        match (raw[range.start..].first_chunk(), text.len()) {
            (Some(&bytes), length @ 1..) => {
                let word = u64::from_le_bytes(bytes) | u64::from_le_bytes([0x20; 8]);
                Self { text, word: word & u64::MAX >> (64 - 8 * length.min(8)) }
            }
            _ => Self::new(text),
        }
    }
}

/// A canonical request with at least one argument, the command's name.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    raw: &'a [u8],
    args: &'a [Range<usize>],
}

impl<'a> Request<'a> {
    pub fn raw(self) -> &'a [u8] {
        self.raw
    }

    /// The number of arguments, the name included.
    pub fn count(self) -> usize {
        self.args.len()
    }

    #[inline(always)]
    pub fn name(self) -> Name<'a> {
        Name::at(self.raw, self.args[0].clone())
    }

    /// An argument, or nothing past the last.
    #[inline]
    pub fn arg(self, index: usize) -> &'a [u8] {
        self.args.get(index).map_or(&[], |range| &self.raw[range.clone()])
    }

    pub fn args(self) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.args.iter().map(move |range| &self.raw[range.clone()])
    }

    /// Whether an argument is this word, in any case.
    pub fn is(self, index: usize, word: &str) -> bool {
        self.arg(index).eq_ignore_ascii_case(word.as_bytes())
    }

    /// A run of arguments after the name, as they are on the wire.
    #[inline]
    pub fn encoded(self, args: Range<usize>) -> &'a [u8] {
        &self.raw[self.args[args.start - 1].end + 2..self.args[args.end - 1].end + 2]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedRequest {
    raw: Bytes,
    args: Vec<Range<usize>>,
}

impl OwnedRequest {
    pub fn of(args: &[&[u8]]) -> Self {
        Self::parse(command(args).into())
    }

    /// Finds the arguments of the first request in `raw`, which is known to be canonical.
    pub fn parse(raw: Bytes) -> Self {
        let mut parser = Parser::default();
        match parser.parse(&raw, Limits::Authenticated) {
            Ok(Parsed::Request(length)) => parser.take(raw.slice(..length)),
            other => unreachable!("a canonical request parsed as {other:?}"),
        }
    }

    pub fn view(&self) -> Request<'_> {
        Request { raw: &self.raw, args: &self.args }
    }

    pub fn bytes(&self) -> Bytes {
        self.raw.clone()
    }
}
