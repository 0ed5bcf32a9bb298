//! The two arrangements that most tests use: a proxy behind a faulty relay,
//! and a proxy beside a twin server that says what Redis would have answered.

use crate::support::{Client, GRACE, Launch, NO_TIMERS, Pair, Proxy, Redis, Relay, Reply};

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

    /// A client that has authenticated as a new user with these ACL rules. Its password is `pw`.
    #[track_caller]
    pub fn user(&self, name: &str, rules: &str) -> Client {
        self.redis.run(&format!("ACL SETUSER {name} on >pw {rules}"));
        let mut client = self.client();
        client.run(&format!("AUTH {name} pw"));
        client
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
        // A proxy that has no password for its upstream gets no link.
        let proxy = Launch::new("").spawn(&upstream.port.url());
        Self { proxy, upstream, twin }
    }

    pub fn run(&self, commands: &str) {
        self.upstream.run(commands);
        self.twin.run(commands);
    }

    pub fn pair(&self, protocol: u8) -> Pair {
        Pair::new(&self.proxy, &self.twin, protocol)
    }
}
