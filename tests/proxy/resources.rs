//! Memory stays within its budget, and work grows no faster than the data. Both are read from /proc.

use crate::rig::Rig;
use crate::support::{NO_TIMERS, Proxy, Redis};

const BUDGET_MIB: u64 = 4;
/// What the process may grow by: a quarter more than the budget, and buffers and tables of a fixed size.
const GROWTH_MIB: f64 = 1.25 * BUDGET_MIB as f64 + 15.0;

fn small_proxy(redis: &Redis) -> (Proxy, f64) {
    let proxy = Proxy::start(&redis.port, &format!("{NO_TIMERS}max_memory = '{BUDGET_MIB}MiB'"));
    proxy.warm(&mut proxy.client(), "GET k");
    let idle = proxy.process.resident_mib();
    (proxy, idle)
}

/// Makes each of `count` distinct reads hot in turn. Kept, they would take several times the allowed growth.
fn churn(data: &str, count: usize, read: impl Fn(usize) -> String) {
    let redis = Redis::start();
    redis.run(data);
    let (proxy, idle) = small_proxy(&redis);
    let mut client = proxy.client();
    for first in (0..count).step_by(250) {
        let reads: Vec<_> = (first..first + 250).map(&read).collect();
        for _ in 0..4 {
            client.pipeline(&reads);
        }
    }
    let growth = proxy.process.peak_resident_mib() - idle;
    assert!(growth <= GROWTH_MIB, "grew by {growth:.1} MiB");
    assert!(proxy.metric("evictions_total") > 0, "the cache was never full");
    assert!(proxy.metric("cache_bytes") <= (BUDGET_MIB << 20) * 5 / 4);
}

#[test]
fn distinct_missing_keys_stay_within_the_budget() {
    churn("PING", 100_000, |number| format!("GET missing:{number}"));
}

#[test]
fn long_keys_stay_within_the_budget() {
    churn("PING", 30_000, |number| format!("GET {number:01024}"));
}

#[test]
fn distinct_reads_of_one_key_stay_within_the_budget() {
    churn("SETRANGE s 100000 x", 60_000, |number| format!("GETRANGE s {number} {}", number + 500));
}

#[test]
fn a_client_that_asks_for_gigabytes_and_reads_nothing_costs_little_and_loses_nothing() {
    let redis = Redis::start();
    redis.run("SETRANGE big 499999 x");
    let (proxy, idle) = small_proxy(&redis);
    let (mut deaf, mut other) = (proxy.client(), proxy.client());
    proxy.warm(&mut deaf, "GET big");
    deaf.send_all(["GET big"; 4000]);
    for _ in 0..200 {
        other.run("INCR n");
    }
    assert!((0..200).all(|_| deaf.read().raw().len() == 500_011));
    let growth = proxy.process.peak_resident_mib() - idle;
    assert!(growth <= GROWTH_MIB, "grew by {growth:.1} MiB");
}

#[test]
fn a_reply_ten_times_as_long_arriving_in_pieces_is_not_a_hundred_times_the_work() {
    let rig = Rig::start(NO_TIMERS);
    let (mut client, mut other) = (rig.client(), rig.reader_of("k"));
    let push = format!("RPUSH l{}", " x".repeat(10_000));
    rig.redis.client().pipeline([&push; 100]);
    rig.relay.chop();
    let [short, long] = [100_000, 1_000_000].map(|items| {
        let before = rig.proxy.process.cpu_ns();
        assert!(client.call(format!("LRANGE l 1 {items}")).raw().len() >= 7 * (items - 1));
        rig.proxy.process.cpu_ns() - before
    });
    assert!(long < 40 * short, "{short} ns of CPU, then {long} ns");

    let mut pieces = 0;
    rig.relay.hold(move |_| {
        pieces += 1;
        pieces > 100
    });
    client.send("LRANGE l 0 -1");
    rig.relay.await_held();
    assert_eq!(other.call("GET k"), "old", "a hit does not wait for half of another client's reply");
}
