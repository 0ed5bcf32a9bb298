//! Turns a RESP3 reply into the bytes that Redis sends to a RESP2 client. A RESP2 reply passes unchanged.

use super::reply::{frames, token};
use super::{Encode, elements};

const PAIR: &[u8] = b"*2\r\n";

/// How a command's RESP2 reply differs from a mapping of its RESP3 types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    #[default]
    Plain,
    /// An array of pairs is flattened.
    Pairs,
    /// Every null is a null array.
    NullArrays,
    /// A map becomes an array of pairs, and every null is a null array.
    Streams,
    /// A null at the very end is a null array.
    Pending,
}

pub fn downgrade(frame: &[u8], shape: Shape, out: &mut Vec<u8>) {
    let Some(head) = token(frame, 0) else { return };
    match (shape, head.marker) {
        (Shape::Pairs, b'*') if elements(frame).all(|element| element.starts_with(PAIR)) => {
            out.header(b'*', head.children * 2);
            for pair in elements(frame) {
                map_types(&pair[PAIR.len()..], shape, out);
            }
        }
        (Shape::Streams, b'%') => {
            out.header(b'*', head.children / 2);
            for (index, element) in elements(frame).enumerate() {
                if index % 2 == 0 {
                    out.array(2);
                }
                map_types(element, shape, out);
            }
        }
        _ => map_types(frame, shape, out),
    }
}

fn map_types(input: &[u8], shape: Shape, out: &mut Vec<u8>) {
    let mut at = 0;
    while let Some(token) = token(input, at) {
        let start = std::mem::replace(&mut at, token.end);
        match token.marker {
            b'_' => out.extend_from_slice(match shape {
                Shape::NullArrays | Shape::Streams => b"*-1\r\n",
                Shape::Pending if at == input.len() => b"*-1\r\n",
                _ => b"$-1\r\n",
            }),
            b'#' => _ = out.header(b':', u8::from(token.text == b"t")),
            b',' | b'(' => _ = out.bulk(token.text),
            b'=' => _ = out.bulk(token.text.get(4..).unwrap_or_default()),
            b'!' => _ = out.error(token.text),
            b'%' | b'~' | b'>' => _ = out.header(b'*', token.children),
            b'|' => at += frames(&input[at..]).take(token.children as usize - 1).map(<[u8]>::len).sum::<usize>(),
            _ => out.extend_from_slice(&input[start..at]),
        }
    }
}
