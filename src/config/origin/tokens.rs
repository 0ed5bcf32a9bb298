//! Splits SQL just far enough to tell names and parameters from strings and comments.

use crate::config::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a number or a bare name.
    Word,
    /// A name in quotes.
    Name,
    String,
    /// `:name`.
    Parameter,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    /// Whether it is one of these keywords or symbols.
    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.text.eq_ignore_ascii_case(word))
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// A name or a string without its quotes.
    pub fn unquoted(&self) -> String {
        match (self.kind, self.text.get(..1)) {
            (TokenKind::Name | TokenKind::String, Some(quote)) => {
                self.text[1..].strip_suffix(quote).unwrap_or_default().replace(&quote.repeat(2), quote)
            }
            _ => self.text.into(),
        }
    }
}

/// A string or a comment that is never closed runs to the end.
pub fn tokens(sql: &str, dialect: Dialect) -> impl Iterator<Item = Token<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        while at < sql.len() {
            let (start, (kind, length)) = (at, first(&sql[at..], dialect));
            at = sql.len().min(at + length);
            if let Some(kind) = kind {
                return Some(Token { kind, text: &sql[start..at], start });
            }
        }
        None
    })
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The kind and length of what `text` starts with. Space and comments have no kind.
fn first(text: &str, dialect: Dialect) -> (Option<TokenKind>, usize) {
    let (bytes, is_mysql) = (text.as_bytes(), dialect == Dialect::MySql);
    let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    let word = |from: usize| from + bytes[from..].iter().take_while(|byte| is_word(byte)).count();
    let dollar_quote = || text[..word(0)][1..].find('$').map(|end| &text[..end + 2]);
    match bytes {
        [space, ..] if space.is_ascii_whitespace() => (None, 1),
        [b'-', b'-', next, ..] if !is_mysql || next.is_ascii_whitespace() => (None, through(2, "\n")),
        [b'#', ..] if is_mysql => (None, through(1, "\n")),
        [b'/', b'*', ..] => (None, through(2, "*/")),
        [b'\'', ..] => (Some(TokenKind::String), quoted(bytes, is_mysql)),
        [b'e' | b'E', b'\'', ..] if !is_mysql => (Some(TokenKind::String), 1 + quoted(&bytes[1..], true)),
        [b'"', ..] => (Some(TokenKind::Name), quoted(bytes, is_mysql)),
        [b'`', ..] if is_mysql => (Some(TokenKind::Name), quoted(bytes, false)),
        [b'$', ..] if !is_mysql => match dollar_quote() {
            Some(tag) => (Some(TokenKind::String), through(tag.len(), tag)),
            None => (Some(TokenKind::Word), word(0)),
        },
        [b':', b':', ..] => (Some(TokenKind::Symbol), 2),
        [b':', b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => (Some(TokenKind::Parameter), word(1)),
        [byte, ..] if is_word(byte) => (Some(TokenKind::Word), word(0)),
        _ => (Some(TokenKind::Symbol), 1),
    }
}

fn quoted(bytes: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        if byte == bytes[0] && bytes.get(at + 1) != Some(&byte) {
            break;
        }
        at += if byte == bytes[0] || (byte == b'\\' && has_escapes) { 2 } else { 1 };
    }
    at + 1
}
