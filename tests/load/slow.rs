//! Clients that stop reading. They cost a bounded amount, and nobody else waits for them.

use crate::memory::Baseline;
use crate::support::{Proxy, Redis, eventually};

const VALUE: usize = 100_000;

fn slow_readers(count: usize, reads: usize) {
    let redis = Redis::start();
    redis.run(&format!("SETRANGE big {} x", VALUE - 1));
    // A cached reply would be shared between the readers, and cost nothing.
    let proxy = Proxy::start(&redis.port, "[[rule]]\nmatch = 'big'\ncache = false");
    let (baseline, mut prompt) = (Baseline::of(&proxy), proxy.client());
    let mut readers: Vec<_> = (0..count).map(|_| proxy.client()).collect();
    readers.iter_mut().for_each(|reader| _ = reader.send_all(vec!["GET big"; reads]));
    for number in 1..=200 {
        assert_eq!(prompt.call("INCR n").int(), number);
    }
    for reader in &mut readers {
        assert!((0..reads).all(|_| reader.read().raw().len() == VALUE + 11));
    }
    let growth = baseline.peak_growth_mib();
    assert!(growth <= 24.0 + 6.0 * count as f64, "{count} readers took {growth:.0} MiB");
    baseline.await_return(&format!("{count} slow readers of {} MB each", reads * VALUE / 1_000_000));
}

#[test]
fn a_slow_reader_holds_a_few_mib_and_loses_nothing() {
    slow_readers(4, 400);
}

#[test]
#[ignore = "moves 3 GB"]
fn a_hundred_slow_readers_hold_a_few_mib_each() {
    slow_readers(100, 300);
}

fn slow_subscribers(count: usize) {
    let redis = Redis::start();
    assert_eq!(redis.call(["CONFIG", "SET", "client-output-buffer-limit", "pubsub 2mb 0 0"]), "OK");
    let proxy = Proxy::start(&redis.port, "");
    let (baseline, mut publisher) = (Baseline::of(&proxy), proxy.client());
    let subscribe = |index: usize| {
        let mut client = proxy.client().speaking(2 + index as u8 % 2);
        client.run("SUBSCRIBE news");
        client
    };
    let (mut prompt, mut deaf) = (subscribe(0), (0..count).map(subscribe).collect::<Vec<_>>());
    let message = "x".repeat(VALUE);
    let mut publish = || {
        let receivers = publisher.call(["PUBLISH", "news", &message]).int();
        assert_eq!(prompt.read().items()[2].raw().len(), VALUE + 11);
        receivers
    };
    assert!((0..2000).any(|_| publish() == 1), "Redis's limit never applied, so the proxy took the messages");
    let growth = baseline.peak_growth_mib();
    assert!(growth <= 16.0 + 2.0 * count as f64, "{count} subscribers took {growth:.0} MiB");
    for subscriber in &mut deaf {
        assert!(subscriber.read_to_close().contains(&message));
    }
    eventually("only the prompt clients are left", || proxy.metric("connections") == 2);
    baseline.await_return(&format!("{count} slow subscribers"));
}

#[test]
fn a_slow_subscriber_meets_the_limit_of_redis_and_is_closed() {
    slow_subscribers(2);
}

#[test]
#[ignore = "fills 100 sockets' buffers"]
fn a_hundred_slow_subscribers_hold_little() {
    slow_subscribers(100);
}
