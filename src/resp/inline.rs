//! Splits an inline request into arguments, with Redis's quoting rules.

use std::iter::Peekable;

/// Returns `None` for unbalanced quotes.
pub fn split(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut bytes = line.iter().copied().peekable();
    let mut words = Vec::new();
    loop {
        while bytes.next_if(is_space).is_some() {}
        if bytes.peek().is_none() {
            return Some(words);
        }
        let mut word = Vec::new();
        while let Some(byte) = bytes.next_if(|byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n')) {
            if let b'"' | b'\'' = byte {
                quoted(&mut bytes, byte, &mut word)?;
                bytes.peek().is_none_or(is_space).then_some(())?;
                break;
            }
            word.push(byte);
        }
        words.push(word);
    }
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn quoted(bytes: &mut Peekable<impl Iterator<Item = u8> + Clone>, quote: u8, word: &mut Vec<u8>) -> Option<()> {
    loop {
        let byte = match (bytes.next()?, quote) {
            (byte, _) if byte == quote => return Some(()),
            (b'\\', b'\'') => bytes.next_if_eq(&b'\'').unwrap_or(b'\\'),
            (b'\\', _) => match bytes.next()? {
                b'x' => hex_pair(bytes).unwrap_or(b'x'),
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'b' => 0x08,
                b'a' => 0x07,
                other => other,
            },
            (byte, _) => byte,
        };
        word.push(byte);
    }
}

/// Consumes two hexadecimal digits, or nothing.
fn hex_pair(bytes: &mut (impl Iterator<Item = u8> + Clone)) -> Option<u8> {
    let mut ahead = bytes.clone();
    let mut digit = || char::from(ahead.next()?).to_digit(16);
    let value = digit()? * 16 + digit()?;
    *bytes = ahead;
    Some(value as u8)
}
