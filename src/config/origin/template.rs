//! A pattern read both ways: from a key to its captures, and from a row's columns to its key.

use anyhow::{Result, bail, ensure};

#[derive(Debug, PartialEq, Eq)]
pub struct Template {
    names: Vec<String>,
    /// The text before each capture, and last the text after them all.
    literals: Vec<Vec<u8>>,
}

impl Template {
    /// `pattern` is a valid `Pattern`.
    pub(super) fn new(pattern: &str) -> Result<Self> {
        let (mut names, mut literals, mut literal) = (Vec::new(), Vec::new(), Vec::new());
        let mut bytes = pattern.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'*' | b'?' | b'[' => bail!("the pattern of an origin has only text and <name>, no `{}`", byte as char),
                b'\\' => literal.extend(bytes.next()),
                b'<' => {
                    ensure!(!literal.is_empty(), "the pattern of an origin needs some text before each <name>");
                    literals.push(std::mem::take(&mut literal));
                    names.push(bytes.by_ref().take_while(|&byte| byte != b'>').map(char::from).collect());
                }
                _ => literal.push(byte),
            }
        }
        ensure!(!names.iter().any(|name| name == "value"), "a capture cannot be called <value>");
        literals.push(literal);
        Ok(Self { names, literals })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Where a key can be split in several ways, the earlier capture is the shorter.
    pub fn captures<'a>(&self, key: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let mut rest = key.strip_prefix(&self.literals[0][..])?;
        let [_, between @ .., tail] = &self.literals[..] else { return rest.is_empty().then(Vec::new) };
        rest = rest.strip_suffix(&tail[..])?;
        let mut captures = Vec::with_capacity(self.names.len());
        for literal in between {
            let end = 1 + memchr::memmem::find(rest.get(1..)?, literal)?;
            captures.push(&rest[..end]);
            rest = &rest[end + literal.len()..];
        }
        captures.push(rest);
        (!rest.is_empty()).then_some(captures)
    }

    pub fn key(&self, captures: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut key = self.literals[0].clone();
        for (capture, literal) in captures.iter().zip(&self.literals[1..]) {
            key.extend_from_slice(capture.as_ref());
            key.extend_from_slice(literal);
        }
        key
    }

    /// A glob for SCAN that matches at least every key of the pattern.
    pub fn glob(&self) -> Vec<u8> {
        let escaped = |literal: &Vec<u8>| literal.iter().flat_map(|&byte| [b'\\', byte]).collect::<Vec<_>>();
        self.literals.iter().map(escaped).collect::<Vec<_>>().join(&b'*')
    }
}
