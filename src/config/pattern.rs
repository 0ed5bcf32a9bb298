//! Key patterns: Redis's globs on bytes, and `<name>` for a non-empty part.
//! Matching neither recurses nor allocates, and takes at most key length times pattern length steps.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

/// A compiled pattern. `Display` gives it as it was written.
#[derive(Clone, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    /// The bytes that every matching key starts with.
    prefix: Vec<u8>,
    /// What must follow the prefix.
    tokens: Vec<Token>,
}

#[derive(Clone, PartialEq, Eq)]
enum Token {
    Byte(u8),
    AnyByte,
    Class { negated: bool, ranges: Vec<(u8, u8)> },
    Star,
}

impl Pattern {
    /// A rule's pattern. Unlike Redis, this refuses an unclosed `[` or a final `\`, which are slips in a file.
    pub fn new(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "expected a pattern such as \"user:*\"");
        let (mut rest, mut tokens, mut names) = (text.as_bytes(), Vec::new(), Vec::new());
        while let [first, after @ ..] = rest {
            if *first == b'<' {
                let length = after.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
                let (name @ [_, ..], [b'>', after @ ..]) = after.split_at(length) else {
                    bail!("pattern `{text}` has a `<` that starts no <name> (a literal one is `\\<`)");
                };
                ensure!(!names.contains(&name), "pattern `{text}` uses <{}> twice", name.escape_ascii());
                names.push(name);
                tokens.extend([Token::AnyByte, Token::Star]);
                rest = after;
            } else {
                let (token, after) = Token::parse(*first, after);
                let Some(after) = after else { bail!("pattern `{text}` has an unclosed `[` or ends in `\\`") };
                tokens.push(token);
                rest = after;
            }
        }
        let literal = |token: &Token| if let Token::Byte(byte) = token { Some(*byte) } else { None };
        let prefix: Vec<u8> = tokens.iter().map_while(literal).collect();
        tokens.drain(..prefix.len());
        tokens.dedup_by(|a, b| *a == Token::Star && *b == Token::Star);
        Ok(Self { text: text.into(), prefix, tokens })
    }

    /// The bytes that every matching key starts with.
    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        let Some(mut key) = key.strip_prefix(self.prefix.as_slice()) else { return false };
        let mut tokens = self.tokens.as_slice();
        // Only the latest star is ever retried: it can absorb whatever a longer earlier one would have.
        let mut retry: Option<(&[Token], &[u8])> = None;
        loop {
            match (tokens, key) {
                ([], []) | ([Token::Star], _) => return true,
                ([Token::Star, after @ ..], _) => (tokens, retry) = (after, Some((after, key))),
                ([token, after @ ..], [byte, rest @ ..]) if token.accepts(*byte) => (tokens, key) = (after, rest),
                (_, []) => return false,
                _ => {
                    let Some((after, [_, rest @ ..])) = retry else { return false };
                    (tokens, key, retry) = (after, rest, Some((after, rest)));
                }
            }
        }
    }
}

impl Token {
    /// The token that starts with `first`, and the text after it: `None` if the text ends inside the token.
    fn parse(first: u8, rest: &[u8]) -> (Self, Option<&[u8]>) {
        match (first, rest) {
            (b'*', _) => (Self::Star, Some(rest)),
            (b'?', _) => (Self::AnyByte, Some(rest)),
            (b'[', [b'^', rest @ ..]) => Self::parse_class(true, rest),
            (b'[', _) => Self::parse_class(false, rest),
            (b'\\', [byte, rest @ ..]) => (Self::Byte(*byte), Some(rest)),
            (b'\\', []) => (Self::Byte(first), None),
            _ => (Self::Byte(first), Some(rest)),
        }
    }

    /// As in Redis, `[]` is empty, a range may run backwards, and the `]` of `[a-]` is the end of a range.
    fn parse_class(negated: bool, mut rest: &[u8]) -> (Self, Option<&[u8]>) {
        let mut ranges = Vec::new();
        let after = loop {
            let (from, to, after) = match rest {
                [] => break None,
                [b']', after @ ..] => break Some(after),
                [b'\\', byte, after @ ..] => (byte, byte, after),
                [from, b'-', to, after @ ..] => (from, to, after),
                [byte, after @ ..] => (byte, byte, after),
            };
            ranges.push((*from.min(to), *from.max(to)));
            rest = after;
        };
        (Self::Class { negated, ranges }, after)
    }

    fn accepts(&self, byte: u8) -> bool {
        match self {
            Self::Byte(expected) => byte == *expected,
            Self::AnyByte | Self::Star => true,
            Self::Class { negated, ranges } => ranges.iter().any(|(from, to)| (from..=to).contains(&&byte)) != *negated,
        }
    }
}

impl FromStr for Pattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}
