//! A Redis and a database, and the sidecars and workers that a test puts between them.

use crate::mysql::MySql;
use crate::support::{Client, Launch, Proxy, Redis, eventually};

/// It ends inside `[rule.origin]`.
pub const USERS: &str =
    "[[rule]]\nmatch = 'user:<id>'\n[rule.origin]\nread = 'SELECT name FROM users WHERE id = :id'\n";
pub const TABLE: &str = "table = 'users'\n";
pub const KEYS: &str = "keys = 'SELECT id FROM users'\n";
pub const WRITE: &str = "write = 'UPDATE users SET name = :value WHERE id = :id'\n";
pub const DELETE: &str = "delete = 'DELETE FROM users WHERE id = :id'\n";
pub const BEHIND: &str = "write_mode = 'behind'\n";
/// For `[database]`, where the timeout is not what a test is about.
pub const PATIENT: &str = "timeout = '10s'\n";

/// Like `USERS`, but having read its row the query waits while a test holds the lock `gate`.
pub const GATED: &str = "[[rule]]\nmatch = 'user:<id>'\n[rule.origin]\nread = \"\"\"SELECT
    CONCAT(name, LEFT(GET_LOCK('gate', 20), 0), LEFT(RELEASE_LOCK('gate'), 0)) FROM users WHERE id = :id\"\"\"\n";

pub struct Rig {
    pub redis: Redis,
    pub db: MySql,
    pub config: String,
}

impl Rig {
    /// `parts` follow the keys of `[database]`.
    pub fn new(parts: &[&str]) -> Self {
        Self::on(MySql::start(&[]), parts)
    }

    pub fn on(db: MySql, parts: &[&str]) -> Self {
        let patience =
            if parts.concat().contains("\ntimeout") || parts[0].starts_with("timeout") { "" } else { PATIENT };
        Self { redis: Redis::start(), config: [&db.config(), patience, &parts.concat()].concat(), db }
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(&self.redis.port, &self.config)
    }

    /// A worker that may or may not lead.
    pub fn standby(&self) -> Proxy {
        Launch::new(&self.config).worker(&self.redis.port.url())
    }

    /// A worker that leads, and owes no rule an invalidation.
    pub fn worker(&self) -> Proxy {
        let worker = self.standby();
        worker.process.await_log(if self.config.contains("table =") { "following the binlog" } else { "leading" });
        self.await_swept();
        worker
    }

    pub fn await_swept(&self) {
        eventually("no rule is owed", || {
            !format!("{:?}", self.redis.call("HKEYS nearcache:{default}:binlog")).contains("owed")
        });
    }

    /// Runs a subcommand to its end.
    pub fn finish(&self, args: &[&str]) -> (bool, String) {
        Launch::new(&self.config).args(args).finish(&self.redis.port.url())
    }

    pub fn await_gated(&self, readers: u64) {
        eventually("a reader waits at the gate", || self.db.connections("state = 'User lock'") == readers);
    }
}

#[track_caller]
pub fn await_ready(worker: &Proxy) {
    eventually("the worker is ready", || worker.http("/readyz").0 == 200);
}

/// Reads a key until it is a hit, which is `expected`.
#[track_caller]
pub fn cache(proxy: &Proxy, client: &mut Client, key: &str, expected: &str) {
    assert_eq!(proxy.warm(client, &format!("GET {key}")), expected);
}

#[track_caller]
pub fn assert_nil(client: &mut Client, key: &str) {
    let reply = client.call(["GET", key]);
    assert_eq!(reply.raw(), b"$-1\r\n", "{key} is {reply:?}");
}

#[track_caller]
pub fn await_nil(client: &mut Client, key: &str) {
    eventually(&format!("{key} is gone"), || client.call(["GET", key]).raw() == b"$-1\r\n");
}

#[track_caller]
pub fn assert_refused(reply: crate::support::Reply, reason: &str) {
    assert!(reply.is_error("ERR nearcache: ") && format!("{reply:?}").contains(reason), "{reply:?} lacks {reason}");
}
