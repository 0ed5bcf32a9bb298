//! One reply as raw bytes. Two replies are equal byte for byte; a reply equals a string by how it prints:
//! `OK`, `3`, `(nil)`, `(error) ERR ...`, and `[a b]` for any aggregate.

use std::fmt;

#[derive(Clone, PartialEq, Eq)]
pub struct Reply(Vec<u8>);

impl Reply {
    pub(super) fn new(raw: &[u8]) -> Self {
        Self(raw.to_vec())
    }

    pub fn raw(&self) -> &[u8] {
        &self.0
    }

    pub fn is_error(&self, prefix: &str) -> bool {
        self.0[0] == b'-' && self.0[1..].starts_with(prefix.as_bytes())
    }

    /// The content of a reply that is not an aggregate.
    pub fn text(&self) -> String {
        let head = self.head();
        let from = if head.body > 0 { head.line } else { 1 };
        String::from_utf8_lossy(&self.0[from..head.line + head.body - 2]).into_owned()
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        self.text().parse().expect("a number")
    }

    /// The value on the `name:value` line of a reply shaped like INFO's.
    pub fn field(&self, name: &str) -> Option<String> {
        self.text().lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.to_owned()))
    }

    /// An aggregate's elements; a map's keys and values alternate.
    pub fn items(&self) -> Vec<Reply> {
        let head = self.head();
        let mut rest = &self.0[head.line..];
        let next = |_| {
            let item;
            (item, rest) = rest.split_at(Framer::default().advance(rest).unwrap());
            Self::new(item)
        };
        (0..head.items).map(next).collect()
    }

    fn head(&self) -> Head {
        Head::parse(&self.0).unwrap()
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.raw() {
            b"_\r\n" | b"$-1\r\n" | b"*-1\r\n" => f.write_str("(nil)"),
            [b'-', ..] => write!(f, "(error) {}", self.text()),
            [b'*' | b'~' | b'%' | b'>', ..] => {
                write!(f, "[{}]", self.items().iter().map(Self::to_string).collect::<Vec<_>>().join(" "))
            }
            _ => f.write_str(&self.text()),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.len().min(600)];
        write!(f, "{}{}", shown.escape_ascii(), if shown.len() < self.0.len() { "..." } else { "" })
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, printed: &&str) -> bool {
        self.to_string().as_str() == *printed
    }
}

/// A frame's first line, and how many bytes or elements follow it.
struct Head {
    line: usize,
    body: usize,
    items: usize,
}

impl Head {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let line = memchr::memchr(b'\n', bytes)? + 1;
        let count = || str::from_utf8(&bytes[1..line - 2]).unwrap().parse::<usize>().ok();
        let (body, items) = match bytes[0] {
            b'$' | b'=' | b'!' => (count().map_or(0, |length| length + 2), 0),
            b'*' | b'~' | b'>' => (0, count().unwrap_or(0)),
            b'%' => (0, 2 * count().unwrap()),
            // An attribute belongs to the frame after it.
            b'|' => (0, 2 * count().unwrap() + 1),
            b'+' | b'-' | b':' | b',' | b'#' | b'(' | b'_' => (0, 0),
            _ => panic!("not RESP: {}", bytes[..line].escape_ascii()),
        };
        Some(Self { line, body, items })
    }
}

/// Finds where a reply ends, without recursion and without rescanning a partial one.
#[derive(Default)]
pub struct Framer {
    scanned: usize,
    /// Elements still due after the one at `scanned`.
    due: usize,
}

impl Framer {
    /// The length of the reply that starts `bytes`, once all of it is there.
    pub fn advance(&mut self, bytes: &[u8]) -> Option<usize> {
        loop {
            let head = Head::parse(&bytes[self.scanned..])?;
            let end = self.scanned + head.line + head.body;
            if end > bytes.len() {
                return None;
            }
            if self.due + head.items == 0 {
                self.scanned = 0;
                return Some(end);
            }
            (self.scanned, self.due) = (end, self.due + head.items - 1);
        }
    }
}
