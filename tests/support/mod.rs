//! Real servers, the proxy as a child process, a RESP client and a faulty relay.
//! Shared by the tests and the benchmark; all traffic stays on loopback.

mod certificates;
mod client;
mod cluster;
mod pair;
mod port;
mod process;
mod proxy;
mod redis;
mod relay;
mod reply;

use std::time::{Duration, Instant};

pub use certificates::Authority;
pub use client::{Client, Request};
pub use cluster::{Cluster, Node};
pub use pair::Pair;
pub use port::Port;
pub use process::Process;
pub use proxy::{Launch, Proxy};
pub use redis::Redis;
pub use relay::Relay;
pub use reply::{Framer, Reply};

/// How long to wait for what must happen. Only a failing test waits it out, so it suits a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(15);

/// Settings under which no timer refreshes an entry during a test, so only the mechanism under test can.
/// It ends inside `[cache]`, so more of that table's keys may follow.
pub const NO_TIMERS: &str = "[cache]\nmax_staleness = '60s'\nmax_age = '10m'\n";

/// How long a wrong reply gets to show up. On a slow machine a test can miss a fault, but never invents one.
pub const GRACE: Duration = Duration::from_millis(80);

/// Polls until `condition` holds, and fails with `what` at the deadline.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        sleep_ms(3);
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

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}
