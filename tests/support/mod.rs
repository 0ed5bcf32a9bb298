//! Real servers, the proxy as a child process, a RESP client and a faulty relay.
//! Shared by the tests and the benchmark; all traffic stays on loopback.

mod client;
mod port;
mod process;
mod proxy;
mod redis;
mod relay;
mod reply;

use std::time::{Duration, Instant};

pub use client::{Client, Request};
pub use port::Port;
pub use process::Process;
pub use proxy::{Launch, Proxy};
pub use redis::Redis;
pub use relay::Relay;
pub use reply::Reply;

/// How long to wait for what must happen. Only a failing test waits it out, so it suits a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(15);

/// Polls until `condition` holds, and fails with `what` at the deadline.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        sleep_ms(3);
    }
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}
