//! The three consistency levels, and the Coordinated guarantee of the default one.
//! A warm key is changed in Redis while its invalidation is held; each test asks who may still read the old value.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::rig::Rig;
use crate::support::{Client, NO_TIMERS, Proxy, Redis, Relay, await_reply, sleep_ms};

/// `wait` runs before the key changes, `signal` runs in Redis after it, and `learn` makes one client hear of that.
fn read_after(rig: &Rig, wait: impl Fn(&mut Client), signal: &str, learn: &str) -> String {
    let (mut reader, mut other) = (rig.reader_of("k"), rig.client());
    wait(&mut other);
    rig.change_unannounced("k");
    rig.redis.run(signal);
    other.send_all(learn.split_terminator(';'));
    for _ in learn.split(';') {
        let reply = rig.read_or_release(&mut other);
        assert!(!reply.is_error(""), "`{learn}` failed: {reply}");
    }
    rig.call_or_release(&mut reader, "GET k").to_string()
}

const COORDINATING: [(&str, &str); 6] = [
    ("DEL lock", "SET lock me NX PX 9000"),
    ("DEL lock", "SETNX lock me"),
    ("RPUSH jobs go", "LPOP jobs"),
    ("SET turn 1", "INCR turn"),
    ("PING", "EVAL return(1) 0"),
    ("PING", "MULTI;GET turn;EXEC"),
];

#[test]
fn reads_after_a_lock_pop_script_or_transaction_see_earlier_writes() {
    for (signal, learn) in COORDINATING {
        assert_eq!(read_after(&Rig::start(NO_TIMERS), |_| {}, signal, learn), "new", "after `{learn}`");
    }
}

#[test]
fn a_reply_on_another_link_coordinates_too() {
    for (signal, learn) in COORDINATING {
        let signal = format!("SELECT 1; {signal}");
        let seen = read_after(&Rig::start(NO_TIMERS), |other| other.run("SELECT 1"), &signal, learn);
        assert_eq!(seen, "new", "after `{learn}`");
    }
}

#[test]
fn a_transaction_on_a_pinned_connection_coordinates() {
    assert_eq!(read_after(&Rig::start(NO_TIMERS), |other| other.run("WATCH a; MULTI; GET a"), "PING", "EXEC"), "new");
}

fn read_after_a_job(rig: &Rig) -> String {
    let block = |worker: &mut Client| {
        worker.send("BLPOP jobs 0");
        rig.redis.await_blocked(1);
    };
    read_after(rig, block, "RPUSH jobs go", "")
}

#[test]
fn a_job_from_a_blocking_pop_sees_its_data() {
    let rig = Rig::start(NO_TIMERS);
    assert_eq!(read_after_a_job(&rig), "new");
    assert!(rig.proxy.metric("proof_waits_total") > 0);
}

#[test]
fn a_pubsub_message_sees_its_data() {
    for subscribe in ["SUBSCRIBE c", "HELLO 3; PSUBSCRIBE *"] {
        assert_eq!(read_after(&Rig::start(NO_TIMERS), |other| other.run(subscribe), "PUBLISH c go", ""), "new");
    }
}

#[test]
fn a_read_pipelined_behind_a_lock_sees_earlier_writes() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    rig.change_unannounced("k");
    client.send_all(["SET lock me NX", "GET k"]);
    assert_eq!([rig.read_or_release(&mut client), rig.read_or_release(&mut client)], ["OK", "new"]);
}

#[test]
fn reads_under_watch_go_to_redis_at_every_level() {
    for level in ["strict", "coordinated", "bounded"] {
        let rig = Rig::at_level(level);
        let mut client = rig.reader_of("k");
        rig.change_unannounced("k");
        assert_eq!(rig.call_or_release(&mut client, "WATCH k"), "OK");
        assert_eq!(rig.call_or_release(&mut client, "GET k"), "new", "{level}");
    }
}

#[test]
fn a_coordinated_hit_does_not_wait_after_a_blind_write_or_an_empty_pop() {
    let rig = Rig::start(NO_TIMERS);
    let (mut reader, mut other) = (rig.reader_of("k"), rig.client());
    other.run("SELECT 1; GET a");
    rig.change_unannounced("k");
    other.run("SET a 1; GET a; PING; LPOP none; BLPOP none 0.01");
    assert_eq!(reader.call("GET k"), "old");
}

#[test]
fn a_bounded_hit_does_not_wait_after_a_job() {
    let rig = Rig::at_level("bounded");
    let (mut reader, mut worker) = (rig.reader_of("k"), rig.client());
    rig.change_unannounced("k");
    rig.redis.run("RPUSH jobs go");
    assert_eq!(worker.call("BLPOP jobs 0"), "[jobs go]");
    assert_eq!(reader.call("GET k"), "old");
    rig.relay.release();
    await_reply(&mut reader, "GET k", "new");
}

#[test]
fn a_strict_read_sees_every_finished_write() {
    for (read, expected) in [("GET k", "new"), ("MGET k k", "[new new]")] {
        let rig = Rig::at_level("strict");
        let mut client = rig.reader_of("k");
        rig.change_unannounced("k");
        assert_eq!(rig.call_or_release(&mut client, read), expected);
    }
}

#[test]
fn a_strict_read_does_not_rely_on_a_ping_sent_before_it_arrived() {
    let rig = Rig::at_level("strict");
    let (mut early, mut late) = (rig.reader_of("k"), rig.client());
    rig.relay.hold_containing("PONG");
    early.send("GET k");
    rig.relay.await_held();
    rig.redis.run("SET k new");
    late.send("GET k");
    sleep_ms(30);
    rig.relay.hold_invalidations();
    rig.relay.release_held();
    assert_eq!(rig.read_or_release(&mut late), "new");
}

#[test]
fn strict_hits_share_a_ping_and_move_no_value() {
    let rig = Rig::at_level("strict");
    let mut client = rig.reader_of("k");
    let (gets, pings) = (rig.redis.calls("get"), rig.redis.calls("ping"));
    assert_eq!(client.pipeline(["GET k"; 100]), ["old"; 100]);
    assert_eq!(rig.redis.calls("get"), gets);
    let pings = rig.redis.calls("ping") - pings;
    assert!((1..10).contains(&pings), "{pings} PINGs for 100 reads");
}

#[test]
fn a_lock_protects_a_counter_that_two_sidecars_cache() {
    let redis = Redis::start();
    redis.run("SET n 0");
    let relays = [(); 2].map(|()| Relay::start(&redis.port));
    let proxies = relays.each_ref().map(|relay| Proxy::start(&relay.port, NO_TIMERS));
    for (proxy, relay) in proxies.iter().zip(&relays) {
        proxy.warm(&mut proxy.client(), "GET n");
        relay.hold_invalidations();
    }
    let add = |proxy: &Proxy| {
        // The lock lives in another database, so its replies don't queue behind the counter's invalidations.
        let (mut locker, mut client) = (proxy.client(), proxy.client());
        locker.run("SELECT 1");
        for _ in 0..40 {
            await_reply(&mut locker, "SET lock me NX", "OK");
            let next = client.call("GET n").int() + 1;
            client.run(&format!("SET n {next}; GET n; GET n; GET n"));
            locker.run("DEL lock");
            sleep_ms(4);
        }
    };
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                sleep_ms(8);
                relays.iter().for_each(Relay::release_held);
            }
        });
        let outcomes = proxies.each_ref().map(|proxy| scope.spawn(|| add(proxy))).map(|adder| adder.join());
        done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    assert_eq!(redis.call("GET n"), "80");
}
