//! Redis going away and coming back. Once: a write reaches Redis at most once, and an unknown fate closes its client.

use std::time::Instant;

use crate::rig::Rig;
use crate::support::{DEADLINE, Launch, NO_TIMERS, Port, Proxy, Redis, Reply, assert_error, await_reply, eventually};

#[track_caller]
fn assert_names_the_upstream(reply: Reply, upstream: &Port) {
    assert!(reply.text().contains(&upstream.to_string()), "{reply:?}");
    assert_error(reply, "ERR nearcache");
}

#[test]
fn a_write_whose_reply_is_lost_runs_once_and_closes_only_its_client() {
    let rig = Rig::start("");
    let mut bystander = rig.client();
    let writes = [
        "INCR n",
        "MULTI; INCR n; EXEC",
        "EVAL return(redis.call('INCR','n')) 0",
        "GET k; INCR n; GET k",
        "GETSET n 5",
    ];
    for (write, count) in writes.into_iter().zip(1..) {
        let mut writer = rig.client();
        writer.run("GET ready");
        rig.relay.hold_all();
        writer.send_all(write.split(';'));
        await_reply(&mut rig.redis.client(), "GET n", &count.to_string());
        rig.relay.cut();
        assert!(["", "$-1\r\n"].contains(&writer.read_to_close().as_str()), "{write}");
        await_reply(&mut bystander, "GET n", &count.to_string());
        assert_eq!(bystander.pipeline(["SET j 1", "GET n"])[1].int(), count, "{write}");
    }
    assert_eq!(rig.redis.calls("getset"), 1);
}

#[test]
fn a_write_on_a_link_that_falls_silent_is_not_sent_again() {
    let rig = Rig::start("[upstream]\ntimeout = '300ms'");
    let mut writer = rig.client();
    rig.relay.hold_containing(":1001");
    rig.redis.run("SET n 1000");
    writer.send("INCR n");
    assert_eq!(writer.read_to_close(), "");
    rig.relay.release();
    rig.proxy.await_reply("GET n", "1001");
    assert!(rig.proxy.metric(r#"upstream_errors_total{kind="timeout"}"#) > 0);
}

#[test]
fn a_read_whose_reply_is_lost_is_sent_again_but_never_behind_a_later_write() {
    let rig = Rig::start("");
    rig.redis.run("SET k before");
    let (mut reader, mut writer) = (rig.client(), rig.client());
    rig.relay.hold_containing("before");
    reader.send("GET k");
    rig.relay.await_held();
    rig.relay.cut();
    assert_eq!(reader.read(), "before");

    rig.relay.hold_containing("before");
    writer.send_all(["GET k", "DEL k"]);
    rig.relay.await_held();
    rig.relay.cut();
    writer.close_output();
    let replies = writer.read_to_close();
    assert!("$6\r\nbefore\r\n:1\r\n".starts_with(&replies), "{replies:?}");
}

#[test]
fn a_watch_lost_with_its_connection_never_lets_the_transaction_run() {
    let rig = Rig::start("");
    let mut client = rig.client();
    client.run("WATCH k");
    rig.relay.cut();
    rig.redis.run("SET k changed");
    client.read_to_close();
    assert_eq!(rig.redis.calls("exec"), 0);
}

#[test]
fn a_pooled_connection_that_redis_closed_is_not_handed_out() {
    let rig = Rig::start("");
    let mut client = rig.client();
    client.run("RPUSH q a b; BLPOP q 0");
    rig.redis.run("CLIENT KILL TYPE normal");
    eventually("the proxy notices", || rig.proxy.metric(r#"upstream_errors_total{kind="lost"}"#) > 0);
    await_reply(&mut client, "LLEN q", "1");
    assert_eq!(client.call("BLPOP q 0"), "[q b]");
}

#[test]
fn the_proxy_starts_without_redis_and_serves_once_it_is_there() {
    let port = Port::reserve();
    let proxy = Launch::new("").spawn(&port.url());
    let mut client = proxy.client();
    for command in ["GET k", "SET k v", "MGET a b", "BLPOP q 0", "SUBSCRIBE c", "WATCH k", "AUTH pw", "HELLO 3", "PING"]
    {
        assert_names_the_upstream(client.call(command), &port);
    }
    assert_eq!((proxy.http("/healthz").0, proxy.http("/readyz").0), (200, 200), "an outage is not the pod's fault");
    assert_eq!(proxy.metric("upstream_up"), 0);
    assert!(proxy.metric(r#"upstream_errors_total{kind="connect"}"#) > 0);
    proxy.process.await_log(&port.to_string());

    let redis = Redis::start_on(port, "");
    proxy.await_connected();
    assert_eq!(proxy.warm(&mut client, "GET k"), "(nil)");
    assert_eq!(redis.calls("set"), 0, "a refused write must not run later");
}

#[test]
fn commands_wait_for_the_first_attempt_to_connect() {
    let redis = Redis::start();
    redis.process.pause();
    let proxy = Launch::new("[upstream]\nconnect_timeout = '60s'").spawn(&redis.port.url());
    let mut client = proxy.client();
    client.send_all(["SET k v", "GET k"]);
    client.assert_silent();
    redis.process.resume();
    assert_eq!(client.read_many(2), ["OK", "v"]);
}

#[test]
fn a_server_that_accepts_but_never_answers_yields_errors() {
    let redis = Redis::start();
    redis.process.pause();
    let proxy = Launch::new("[upstream]\nconnect_timeout = '200ms'").spawn(&redis.port.url());
    let mut client = proxy.client();
    // One attempt for each would outlast the deadline.
    let start = Instant::now();
    for _ in 0..200 {
        assert_names_the_upstream(client.call("GET k"), &redis.port);
        assert!(start.elapsed() < DEADLINE, "each command waited for an attempt of its own");
    }
}

#[test]
fn a_client_keeps_its_connection_and_session_through_a_restart() {
    let config = "user ann on >pw ~* +@all";
    let redis = Redis::start_on(Port::reserve(), config);
    let proxy = Proxy::start(&redis.port, NO_TIMERS);
    let mut client = proxy.client();
    client.run("HELLO 3 AUTH ann pw; SELECT 2; SET k old");
    assert_eq!(proxy.warm(&mut client, "GET k"), "old");

    let port = redis.stop();
    eventually("reads fail", || client.call("GET k").is_error(""));
    assert_names_the_upstream(client.call("GET k"), &port);
    eventually("the metrics show the outage", || proxy.metric("upstream_up") == 0);

    let redis = Redis::start_on(port, config);
    eventually("reads succeed", || client.call("GET k").raw() == b"_\r\n");
    proxy.warm(&mut client, "GET k");
    redis.run("SELECT 2; SET k new");
    await_reply(&mut client, "GET k", "new");
    assert_eq!(client.call("ACL WHOAMI"), "ann");
}

#[test]
fn no_part_of_a_transaction_runs_if_its_multi_was_refused_in_an_outage() {
    let port = Port::reserve();
    let proxy = Launch::new("").spawn(&port.url());
    let mut client = proxy.client();
    client.try_call("MULTI");
    let redis = Redis::start_on(port, "");
    proxy.await_connected();
    // A pipelining client sends the rest before it sees how MULTI fared.
    let replies = ["INCR n", "EXEC"].map(|command| client.try_call(command));
    let ran_whole = replies[1].as_ref().is_some_and(|reply| *reply == "[1]");
    assert!(ran_whole || redis.call("GET n") == "(nil)", "{replies:?}");
}
