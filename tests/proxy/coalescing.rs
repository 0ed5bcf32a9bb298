//! Concurrent misses share one fetch, which belongs to the link and not to the first reader.
//! The relay holds the reply until every reader has arrived.

use crate::rig::Rig;
use crate::support::{Client, NO_TIMERS, assert_error, eventually, sleep_ms};

/// Clients that have all sent `read`, whose reply the relay holds.
fn crowd(rig: &Rig, size: usize, read: &str) -> Vec<Client> {
    let mut clients: Vec<_> = (0..size).map(|index| rig.client().speaking(2 + index as u8 % 2)).collect();
    clients.iter_mut().for_each(|client| client.run("PING"));
    rig.relay.hold_all();
    clients.iter_mut().for_each(|client| client.send(read));
    rig.relay.await_held();
    sleep_ms(150);
    clients
}

#[test]
fn a_crowd_on_a_key_never_seen_costs_redis_at_most_two_reads_a_protocol() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SET k v");
    let clients = crowd(&rig, 100, "GET k");
    rig.relay.release();
    for mut client in clients {
        assert_eq!(client.read(), "v");
    }
    assert!(rig.redis.calls("get") <= 4, "{} reads reached Redis", rig.redis.calls("get"));
    assert!(rig.proxy.metric("coalesced_total") > 0);
}

#[test]
fn each_reader_of_a_shared_fetch_gets_its_own_protocol() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("ZADD z 1.5 a");
    let read = "ZRANGE z 0 -1 WITHSCORES";
    let clients = crowd(&rig, 10, read);
    rig.relay.release();
    let expected = [2, 3].map(|protocol| rig.redis.client().speaking(protocol).call(read));
    for (index, mut client) in clients.into_iter().enumerate() {
        assert_eq!(client.read(), expected[index % 2]);
    }
}

#[test]
fn a_fetch_outlives_the_readers_that_started_it() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SET k v");
    let mut clients = crowd(&rig, 20, "GET k");
    clients.drain(..10);
    sleep_ms(30);
    rig.relay.release();
    for mut client in clients {
        assert_eq!(client.read(), "v");
    }
}

#[test]
fn a_failed_fetch_reaches_every_reader_and_leaves_nothing_behind() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("HSET k f 1");
    let clients = crowd(&rig, 50, "GET k");
    rig.relay.release();
    for mut client in clients {
        assert_error(client.read(), "WRONGTYPE");
    }
    rig.redis.run("DEL k; SET k v");
    assert_eq!(rig.client().call("GET k"), "v");
}

#[test]
fn a_fetch_lost_with_its_link_is_sent_again_for_every_reader() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SET k v");
    let clients = crowd(&rig, 10, "GET k");
    rig.relay.cut();
    for mut client in clients {
        assert_eq!(client.read(), "v");
    }
}

#[test]
fn the_reply_to_a_client_that_left_goes_to_nobody_else() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("MSET a for-a b for-b");
    drop(crowd(&rig, 1, "GET a"));
    let mut clients = [rig.client(), rig.client()];
    clients.iter_mut().for_each(|client| client.send("GET b"));
    eventually("the second read has run", || rig.redis.calls("get") >= 2);
    rig.relay.release();
    for mut client in clients {
        assert_eq!([client.read(), client.call("PING")], ["for-b", "PONG"]);
    }
}

#[test]
fn a_reader_does_not_join_a_fetch_older_than_its_own_write() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SET k old");
    let _earlier = crowd(&rig, 4, "GET k");
    let mut client = rig.client();
    client.send_all(["SET k new", "GET k"]);
    assert_eq!([rig.read_or_release(&mut client), rig.read_or_release(&mut client)], ["OK", "new"]);
}

#[test]
fn a_reader_does_not_join_a_fetch_older_than_its_level_allows() {
    for config in ["[cache]\nconsistency = 'strict'", "[cache]\nmax_staleness = '200ms'"] {
        let rig = Rig::start(config);
        rig.redis.run("SET k old");
        let _earlier = crowd(&rig, 4, "GET k");
        rig.redis.run("SET k new");
        if !config.contains("strict") {
            sleep_ms(205);
        }
        assert_eq!(rig.call_or_release(&mut rig.client(), "GET k"), "new", "{config}");
    }
}
