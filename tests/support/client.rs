//! A blocking RESP2 and RESP3 client that keeps each reply's exact bytes.
//! It shares no code with the proxy, so the two can't agree on a mistake.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use socket2::Socket;

use super::reply::Framer;
use super::{DEADLINE, GRACE, Port, Reply};

/// A command: either a line, split at white space, or an array of exact arguments.
pub trait Request {
    fn encode(&self) -> Vec<u8>;
}

impl Request for str {
    fn encode(&self) -> Vec<u8> {
        self.split_ascii_whitespace().collect::<Vec<_>>().encode()
    }
}

impl Request for String {
    fn encode(&self) -> Vec<u8> {
        self.as_str().encode()
    }
}

impl<A: AsRef<[u8]>> Request for [A] {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = format!("*{}\r\n", self.len()).into_bytes();
        for argument in self.iter().map(A::as_ref) {
            write!(bytes, "${}\r\n", argument.len()).unwrap();
            bytes.extend_from_slice(argument);
            bytes.extend_from_slice(b"\r\n");
        }
        bytes
    }
}

impl<A: AsRef<[u8]>, const N: usize> Request for [A; N] {
    fn encode(&self) -> Vec<u8> {
        self.as_slice().encode()
    }
}

impl<R: Request + ?Sized> Request for &R {
    fn encode(&self) -> Vec<u8> {
        R::encode(self)
    }
}

enum NoInput {
    Silence,
    Closed,
}

pub struct Client {
    socket: Socket,
    input: Vec<u8>,
    /// Where the next reply starts in `input`.
    start: usize,
    framer: Framer,
}

impl Client {
    pub fn connect(port: &Port) -> Self {
        let stream = TcpStream::connect(port.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream)
    }

    pub fn over(stream: impl Into<Socket>) -> Self {
        let socket = stream.into();
        socket.set_write_timeout(Some(DEADLINE)).unwrap();
        Self { socket, input: Vec::new(), start: 0, framer: Framer::default() }
    }

    /// Switches to RESP3 if asked. A RESP2 client sends no HELLO, like most real ones.
    #[track_caller]
    pub fn speaking(mut self, protocol: u8) -> Self {
        if protocol == 3 {
            self.run("HELLO 3");
        }
        self
    }

    #[track_caller]
    pub fn call(&mut self, request: impl Request) -> Reply {
        self.send(request);
        self.read()
    }

    /// The reply, or `None` if the connection closes first.
    #[track_caller]
    pub fn try_call(&mut self, request: impl Request) -> Option<Reply> {
        self.write(&request.encode()).ok()?;
        self.try_read()
    }

    /// The next reply, or `None` if the connection closes first.
    #[track_caller]
    pub fn try_read(&mut self) -> Option<Reply> {
        let reply = self.next_reply(DEADLINE);
        assert!(!matches!(reply, Err(NoInput::Silence)), "neither a reply nor a close before the deadline");
        reply.ok()
    }

    /// Calls each of several commands separated by `;`, none of which may fail.
    #[track_caller]
    pub fn run(&mut self, commands: &str) {
        for command in commands.split(';') {
            let reply = self.call(command);
            assert!(!reply.is_error(""), "`{command}` failed: {reply}");
        }
    }

    /// Sends all the requests in one write, and only then reads their replies.
    #[track_caller]
    pub fn pipeline<R: Request>(&mut self, requests: impl IntoIterator<Item = R>) -> Vec<Reply> {
        let count = self.send_all(requests);
        self.read_many(count)
    }

    #[track_caller]
    pub fn send(&mut self, request: impl Request) {
        self.send_all([request]);
    }

    #[track_caller]
    pub fn send_all<R: Request>(&mut self, requests: impl IntoIterator<Item = R>) -> usize {
        let encoded: Vec<_> = requests.into_iter().map(|request| request.encode()).collect();
        self.write(&encoded.concat()).expect("the request is sent");
        encoded.len()
    }

    pub fn write(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.socket.write_all(bytes)
    }

    pub fn close_output(&mut self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.read_within(DEADLINE).expect("a reply before the deadline")
    }

    #[track_caller]
    pub fn read_many(&mut self, count: usize) -> Vec<Reply> {
        let mut replies = Vec::with_capacity(count);
        while replies.len() < count {
            replies.push(self.read());
        }
        replies
    }

    /// The next reply, or `None` after this much silence; a later read can still take it.
    #[track_caller]
    pub fn read_within(&mut self, patience: Duration) -> Option<Reply> {
        let reply = self.next_reply(patience);
        assert!(!matches!(reply, Err(NoInput::Closed)), "the connection closed where a reply was due");
        reply.ok()
    }

    /// Fails if anything arrives in the time that a wrong reply would need.
    #[track_caller]
    pub fn assert_silent(&mut self) {
        assert_eq!(self.read_within(GRACE), None, "nothing was due");
    }

    /// Everything unread, up to the moment the other side closes.
    #[track_caller]
    pub fn read_to_close(&mut self) -> String {
        loop {
            match self.receive(DEADLINE) {
                Ok(()) => {}
                Err(NoInput::Silence) => panic!("the connection stayed open"),
                Err(NoInput::Closed) => return String::from_utf8_lossy(&self.input[self.start..]).into_owned(),
            }
        }
    }

    fn next_reply(&mut self, patience: Duration) -> Result<Reply, NoInput> {
        loop {
            if let Some(length) = self.framer.advance(&self.input[self.start..]) {
                self.start += length;
                return Ok(Reply::new(&self.input[self.start - length..self.start]));
            }
            self.receive(patience)?;
        }
    }

    fn receive(&mut self, patience: Duration) -> Result<(), NoInput> {
        self.input.drain(..std::mem::take(&mut self.start));
        self.socket.set_read_timeout(Some(patience)).unwrap();
        let mut chunk = [0; 32 * 1024];
        match self.socket.read(&mut chunk).map_err(|error| error.kind()) {
            Ok(0) | Err(ErrorKind::ConnectionReset) => Err(NoInput::Closed),
            Ok(count) => {
                self.input.extend_from_slice(&chunk[..count]);
                Ok(())
            }
            Err(ErrorKind::Interrupted) => Ok(()),
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => Err(NoInput::Silence),
            Err(kind) => panic!("cannot read: {kind}"),
        }
    }
}
