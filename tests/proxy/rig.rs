//! The two arrangements that most tests use: a proxy behind a faulty relay,
//! and a proxy beside a twin server that says what Redis would have answered.

use std::time::Duration;

use crate::support::{Client, Launch, Proxy, Redis, Relay, Reply, eventually};

/// Settings under which no timer refreshes an entry during a test, so only the mechanism under test can.
/// It ends inside `[cache]`, so more of that table's keys may follow.
pub const NO_TIMERS: &str = "[cache]\nmax_staleness = '60s'\nmax_age = '10m'\n";

/// How long a wrong reply gets to show up. On a slow machine a test can miss a fault, but never invents one.
pub const GRACE: Duration = Duration::from_millis(80);

pub struct Rig {
    pub proxy: Proxy,
    pub relay: Relay,
    pub redis: Redis,
}

impl Rig {
    pub fn start(config: &str) -> Self {
        let redis = Redis::start();
        let relay = Relay::start(&redis.port);
        Self { proxy: Proxy::start(&relay.port, config), relay, redis }
    }

    pub fn at_level(consistency: &str) -> Self {
        Self::start(&format!("{NO_TIMERS}consistency = '{consistency}'"))
    }

    pub fn client(&self) -> Client {
        self.proxy.client()
    }

    /// Sets `key` to `old` in Redis, and returns a client for which reading it is a hit.
    #[track_caller]
    pub fn reader_of(&self, key: &str) -> Client {
        self.redis.run(&format!("SET {key} old"));
        let mut client = self.client();
        assert_eq!(self.proxy.warm(&mut client, &format!("GET {key}")), "old");
        client
    }

    /// Changes a warm key to `new` in Redis, while the proxy is kept from hearing of it.
    #[track_caller]
    pub fn change_unannounced(&self, key: &str) {
        self.relay.hold_invalidations();
        self.redis.run(&format!("SET {key} new"));
        self.relay.await_held();
    }

    /// The next reply. Waiting for what the relay holds is always right, so a proxy that does is given it.
    #[track_caller]
    pub fn read_or_release(&self, client: &mut Client) -> Reply {
        client.read_within(GRACE).unwrap_or_else(|| {
            self.relay.release();
            client.read()
        })
    }

    #[track_caller]
    pub fn call_or_release(&self, client: &mut Client, command: &str) -> Reply {
        client.send(command);
        self.read_or_release(client)
    }

    /// How many of `times` repeats of a command reach Redis.
    #[track_caller]
    pub fn reaching_redis(&self, client: &mut Client, command: &str, times: u64) -> u64 {
        let name = command.split(' ').next().unwrap().to_lowercase();
        let before = self.redis.calls(&name);
        for _ in 0..times {
            client.run(command);
        }
        self.redis.calls(&name) - before
    }
}

#[track_caller]
pub fn await_reply(client: &mut Client, read: &str, expected: &str) {
    eventually(&format!("`{read}` answers {expected}"), || client.call(read) == expected);
}

#[track_caller]
pub fn assert_error(reply: Reply, prefix: &str) {
    assert!(reply.is_error(prefix), "expected an error starting with {prefix}, got {reply:?}");
}

pub struct Twins {
    pub proxy: Proxy,
    pub upstream: Redis,
    pub twin: Redis,
}

impl Twins {
    pub fn start() -> Self {
        Self::prepared("PING")
    }

    /// Runs `commands` on both servers before the proxy starts.
    pub fn prepared(commands: &str) -> Self {
        let [upstream, twin] = [Redis::start(), Redis::start()];
        for redis in [&upstream, &twin] {
            // A blocking command times out on the server's next tick.
            redis.run("CONFIG SET hz 500");
            redis.run(commands);
        }
        // A proxy that has no password for its upstream need not call itself ready.
        let proxy = Launch::new("").spawn(&upstream.port.url());
        Self { proxy, upstream, twin }
    }

    pub fn run(&self, commands: &str) {
        self.upstream.run(commands);
        self.twin.run(commands);
    }

    pub fn pair(&self, protocol: u8) -> Pair {
        let [proxied, direct] = [self.proxy.client(), self.twin.client()].map(|client| client.speaking(protocol));
        Pair { proxied, direct, context: format!("RESP{protocol}") }
    }
}

/// A client of the proxy and a client of the twin, which send the same and must receive the same.
pub struct Pair {
    pub proxied: Client,
    pub direct: Client,
    pub context: String,
}

impl Pair {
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
            assert_eq!(got, expected, "proxy (left) and Redis differ at `{command}` of `{commands}`, {}", self.context);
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
