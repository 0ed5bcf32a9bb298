//! Appends RESP values to a buffer.

use bytes::Bytes;

/// Encodes a command.
pub fn command(args: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::new();
    out.command(args);
    out
}

/// Encodes an error reply.
pub fn error(message: impl AsRef<[u8]>) -> Bytes {
    std::mem::take(Vec::new().error(message)).into()
}

pub trait Encode {
    /// A type marker and a number: an integer, or the start of a string or an aggregate.
    fn header(&mut self, marker: u8, number: impl itoa::Integer) -> &mut Self;
    fn bulk(&mut self, text: &[u8]) -> &mut Self;
    /// RESP3's plain text.
    fn verbatim(&mut self, text: &[u8]) -> &mut Self;
    /// An error reply. Line ends in the message become spaces, so that no text can forge a second reply.
    fn error(&mut self, message: impl AsRef<[u8]>) -> &mut Self;

    fn array(&mut self, length: usize) -> &mut Self {
        self.header(b'*', length)
    }

    fn command(&mut self, args: &[&[u8]]) -> &mut Self {
        self.array(args.len());
        for arg in args {
            self.bulk(arg);
        }
        self
    }
}

impl Encode for Vec<u8> {
    fn header(&mut self, marker: u8, number: impl itoa::Integer) -> &mut Self {
        self.push(marker);
        self.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.extend_from_slice(b"\r\n");
        self
    }

    fn bulk(&mut self, text: &[u8]) -> &mut Self {
        self.header(b'$', text.len()).extend_from_slice(text);
        self.extend_from_slice(b"\r\n");
        self
    }

    fn verbatim(&mut self, text: &[u8]) -> &mut Self {
        self.header(b'=', 4 + text.len()).extend([b"txt:", text, b"\r\n"].concat());
        self
    }

    fn error(&mut self, message: impl AsRef<[u8]>) -> &mut Self {
        self.push(b'-');
        self.extend(message.as_ref().iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
        self.extend_from_slice(b"\r\n");
        self
    }
}
