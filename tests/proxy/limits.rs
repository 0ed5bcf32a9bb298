//! Each stated limit ends the client that passes it and no other; below the limits, size and depth are no obstacle.

use crate::rig::{Rig, Twins};
use crate::support::{Proxy, Redis, Request, assert_error, eventually};

#[track_caller]
fn await_dropped(proxy: &Proxy, reason: &str) {
    let series = format!(r#"connections_dropped_total{{reason="{reason}"}}"#);
    eventually(&format!("a client is dropped for {reason}"), || proxy.metric(&series) > 0);
    proxy.await_reply("SET bystander v", "OK");
}

#[test]
fn a_client_over_the_connection_limit_is_told_so_until_another_leaves() {
    let rig = Rig::start("[limits]\nconnections = 3");
    let mut clients = Vec::new();
    // The harness's own probe may still hold a place.
    eventually("three clients are served", || {
        let mut client = rig.client();
        clients.extend(client.try_call("PING").is_some_and(|reply| reply == "PONG").then_some(client));
        clients.len() == 3
    });
    assert_eq!(rig.client().read_to_close(), "-ERR max number of clients reached\r\n");
    assert_eq!(clients[0].call("SET k v"), "OK");
    clients.pop();
    await_dropped(&rig.proxy, "connection_limit");
}

#[test]
fn a_request_over_the_limit_never_reaches_redis() {
    let rig = Rig::start("[limits]\nrequest = '64KiB'");
    assert_eq!(rig.client().call(["SET", "fits", &"x".repeat(60_000)]), "OK");
    let many_keys = format!("MSET{}", " k v".repeat(20_000));
    for request in [["SET", "k", &"x".repeat(200_000)].encode(), many_keys.encode()] {
        let mut client = rig.client();
        let _ = client.write(&request);
        assert!(!client.read_to_close().contains("+OK"));
    }
    assert_eq!(rig.redis.call("EXISTS k"), "0");
    await_dropped(&rig.proxy, "request_limit");
}

#[test]
fn input_that_piles_up_behind_a_blocked_command_counts_against_the_limit() {
    let rig = Rig::start("[limits]\nrequest = '64KiB'");
    let mut client = rig.client();
    client.send("BLPOP q 0");
    rig.redis.await_blocked(1);
    let _ = client.write(&"INCR n".encode().repeat(50_000));
    await_dropped(&rig.proxy, "request_limit");
    assert_eq!(rig.redis.call("EXISTS n"), "0");
}

#[test]
fn queued_commands_that_act_on_the_client_count_against_the_limit() {
    let rig = Rig::start("[limits]\nrequest = '64KiB'");
    let (mut client, rename) = (rig.client(), format!("CLIENT SETNAME {}", "x".repeat(10_000)));
    client.run("MULTI; SET k v");
    let replies = (0..10).map_while(|_| client.try_call(&rename));
    assert_eq!(replies.filter(|reply| *reply == "QUEUED").count(), 6);
    await_dropped(&rig.proxy, "request_limit");
    assert_eq!(rig.redis.call("EXISTS k"), "0");
}

#[test]
fn a_client_that_leaves_too_much_unread_is_closed() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, "[limits]\noutput = '1MiB'\n[[rule]]\nmatch = 'big'\ncache = false");
    redis.run("SETRANGE big 500000 x");
    let mut deaf = proxy.client();
    deaf.send_all(["GET big"; 100]);
    await_dropped(&proxy, "output_limit");
    assert!(deaf.read_to_close().len() < 100 * 500_000);
}

#[test]
fn a_client_over_the_identity_limit_gets_an_error_and_keeps_its_database() {
    let rig = Rig::start("[limits]\nidentities = 3");
    let mut clients = [rig.client(), rig.client(), rig.client()];
    clients[0].run("SELECT 1; SET k one");
    clients[1].run("SELECT 2; SET k two");
    clients[2].run("SET k zero");
    assert_error(clients[2].call("SELECT 3"), "ERR");
    assert_eq!(clients.each_mut().map(|client| client.call("GET k")), ["one", "two", "zero"]);
    clients[1].run("SELECT 1");
    eventually("an unused identity makes room", || clients[2].call("SELECT 3") == "OK");
}

#[test]
fn a_client_may_write_a_long_pipeline_before_it_reads() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, "");
    // Both directions exceed what the kernel buffers, so a proxy that stopped reading would deadlock.
    let echo = format!("ECHO {}", "x".repeat(1000));
    let replies = proxy.client().pipeline(["INCR n", &echo, "GET n"].repeat(20_000));
    for (three, count) in replies.chunks(3).zip(1..) {
        assert_eq!((three[0].int(), three[1].text().len(), three[2].int()), (count, 1000, count));
    }
}

#[test]
fn a_huge_value_or_argument_list_passes_unchanged() {
    let twins = Twins::start();
    let mut rng = fastrand::Rng::with_seed(1);
    let value: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(20 << 20).collect();
    let mut pair = twins.pair(2);
    pair.write(&[&b"SET"[..], b"k", &value].encode());
    pair.expect(1);
    pair.step("GET k; WATCH k; GET k; UNWATCH");
    let numbers: String = (0..50_000).map(|number| format!(" {number}")).collect();
    pair.step(&format!("MSET{numbers}; MGET{numbers}; MGET{numbers}; DEL{numbers}"));
}

#[test]
fn a_deeply_nested_reply_passes_unchanged() {
    let twins = Twins::start();
    let script = "local t = {} for _ = 1, 7000 do t = {t} end return t";
    for protocol in [2, 3] {
        let mut pair = twins.pair(protocol);
        for before in ["PING", "WATCH k"] {
            pair.step(before);
            pair.write(&["EVAL", script, "0"].encode());
            pair.expect(1);
        }
    }
}
