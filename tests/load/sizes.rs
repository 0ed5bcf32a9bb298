//! The largest value and the deepest pipeline. The client stays connected, and its memory must still come back.

use crate::memory::Baseline;
use crate::support::{Proxy, Redis, Request};

fn large_value(mib: usize) {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, "");
    let (baseline, mut client) = (Baseline::of(&proxy), proxy.client());
    let mut block = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let value = block.repeat(mib);
    assert_eq!(client.call([&b"SET"[..], b"k", &value]), "OK");
    // Its reply comes once on the link, and once on a pinned connection.
    for before in ["PING", "WATCH k"] {
        client.run(before);
        let reply = client.call("GET k");
        assert!(reply.raw().strip_prefix(format!("${}\r\n", value.len()).as_bytes()).unwrap().starts_with(&value));
    }
    baseline.await_return(&format!("a value of {mib} MiB"));
    assert_eq!(client.call("STRLEN k").int(), value.len() as i64);
}

#[test]
fn memory_comes_back_after_a_large_value() {
    large_value(48);
}

#[test]
#[ignore = "takes 4 GiB of memory"]
fn the_largest_value_that_redis_takes_passes_both_ways() {
    large_value(512);
}

#[test]
#[ignore = "slow in a debug build"]
fn a_million_commands_may_be_written_before_any_reply_is_read() {
    const ROUNDS: usize = 250_000;
    let redis = Redis::start();
    redis.run("SETRANGE hot 99 x");
    let proxy = Proxy::start(&redis.port, "");
    let (baseline, mut client) = (Baseline::of(&proxy), proxy.client());
    let round = ["INCR n", "GET hot", "GET n", &format!("SET k {}", "x".repeat(100))].map(|command| command.encode());
    client.write(&round.concat().repeat(ROUNDS)).unwrap();
    for count in 1..=ROUNDS as i64 {
        let replies = client.read_many(4);
        assert_eq!((replies[0].int(), replies[1].text().len(), replies[2].int()), (count, 100, count));
        assert_eq!(replies[3], "OK");
    }
    baseline.await_return("a pipeline of a million commands");
}
