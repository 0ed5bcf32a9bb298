//! A client of the proxy and a client of a twin server, which send the same and must receive the same.

use super::{Client, Proxy, Redis, Reply};

pub struct Pair {
    pub proxied: Client,
    pub direct: Client,
    pub context: String,
}

impl Pair {
    pub fn new(proxy: &Proxy, twin: &Redis, protocol: u8) -> Self {
        let [proxied, direct] = [proxy.client(), twin.client()].map(|client| client.speaking(protocol));
        Self { proxied, direct, context: format!("RESP{protocol}") }
    }

    /// Commands separated by `;`, each sent once the one before is answered.
    #[track_caller]
    pub fn step(&mut self, commands: &str) {
        for command in commands.split(';') {
            self.pipeline(command);
        }
    }

    /// Commands separated by `;`, sent in one write.
    #[track_caller]
    pub fn pipeline(&mut self, commands: &str) {
        self.send(commands);
        for command in commands.split(';') {
            let (got, expected) = (self.proxied.read(), self.direct.read());
            let context = format!("proxy (left) and Redis differ at `{command}` of `{commands}`, {}", self.context);
            if command.trim().starts_with("HELLO") && !expected.is_error("") {
                assert_eq!(without_id(&got), without_id(&expected), "{context}");
            } else {
                assert_eq!(got, expected, "{context}");
            }
        }
    }

    pub fn send(&mut self, commands: &str) {
        self.proxied.send_all(commands.split(';'));
        self.direct.send_all(commands.split(';'));
    }

    pub fn write(&mut self, bytes: &[u8]) {
        // A server may close in the middle of a bad request; what it said first is then compared.
        let _ = (self.proxied.write(bytes), self.direct.write(bytes));
    }

    /// Compares the next `count` replies or pushes.
    #[track_caller]
    pub fn expect(&mut self, count: usize) {
        let (got, expected) = (self.proxied.read_many(count), self.direct.read_many(count));
        assert_eq!(got, expected, "proxy (left) and Redis differ, {}", self.context);
    }

    #[track_caller]
    pub fn expect_close(&mut self) {
        let expected = self.direct.read_to_close();
        assert_eq!(self.proxied.read_to_close(), expected, "proxy (left) and Redis differ, {}", self.context);
    }
}

/// The lines of a reply to HELLO, less the client's id, which the proxy gives out by itself.
fn without_id(hello: &Reply) -> Vec<String> {
    let mut lines: Vec<_> = String::from_utf8_lossy(hello.raw()).split("\r\n").map(String::from).collect();
    if let Some(name) = lines.iter().position(|line| line == "id") {
        lines[name + 1].truncate(1);
    }
    lines
}
