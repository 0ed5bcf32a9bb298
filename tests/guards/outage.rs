//! The circuit breaker, `serve_stale`, `fallback` and `degrade`.

use rustix::process::Signal;

use crate::fleet::{Fleet, config};
use crate::support::{Client, Launch, Port, Proxy, Redis, assert_error, eventually};

const UNAVAILABLE: &str = "ERR nearcache: upstream";

/// A client for which `p:1`, `p:hash` and `other` are hits.
fn warmed(proxy: &Proxy) -> Client {
    let mut client = proxy.client();
    client.run("SET p:1 v; HSET p:hash f v; SET other v");
    ["GET p:1", "HGETALL p:hash", "GET other"].into_iter().for_each(|read| _ = proxy.warm(&mut client, read));
    client
}

fn stop(redis: Redis, proxy: &Proxy) -> Port {
    let port = redis.stop();
    eventually("the sidecar knows", || proxy.metric("upstream_up") == 0);
    port
}

#[test]
fn in_an_outage_reads_get_their_last_reply_or_the_fallback_and_afterwards_fresh_ones() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, &config("serve_stale = '10m'\nfallback = 'none'"));
    let mut client = warmed(&proxy);
    let port = stop(redis, &proxy);
    assert_eq!(client.pipeline(["GET p:1", "HGETALL p:hash", "MGET p:2 p:1"]), ["v", "[f v]", "[none v]"]);
    assert_eq!(proxy.client().call("GET p:1"), "v");
    for refused in ["GET other", "MGET p:1 other", "HGETALL p:2", "DEL p:1"] {
        assert_error(client.call(refused), UNAVAILABLE);
    }
    assert_eq!(client.call("GET p:1"), "none", "the application has tried to change it");
    assert_eq!((proxy.metric("stale_replies_total"), proxy.metric("fallback_replies_total")), (5, 2));
    let _redis = Redis::start_on(port, "");
    proxy.await_reply("HGETALL p:hash", "[]");
    assert_eq!(client.call("GET p:1"), "(nil)");
}

#[test]
fn a_stale_reply_ends_with_its_rules_time_or_its_keys_ttl() {
    for (rule, set) in [("serve_stale = '2s'", "SET p:1 v"), ("serve_stale = '10m'", "SET p:1 v EX 3")] {
        let redis = Redis::start();
        let proxy = Proxy::start(&redis.port, &format!("[cache]\nmax_age = '1s'\n[[rule]]\nmatch = 'p:*'\n{rule}"));
        let mut client = proxy.client();
        client.run(set);
        proxy.warm(&mut client, "GET p:1");
        let _port = stop(redis, &proxy);
        assert_eq!(client.call("GET p:1"), "v");
        eventually("it is no longer served", || client.call("GET p:1").is_error(UNAVAILABLE));
    }
}

#[test]
fn only_clients_that_redis_had_accepted_get_stale_or_fallback_replies() {
    let redis = Redis::start();
    redis.run("ACL SETUSER a on >pw ~* +@all; ACL SETUSER b on >pw ~* +@all; SET p:1 v; CONFIG SET requirepass pw");
    let proxy = Launch::new(&config("serve_stale = '10m'\nfallback = 'none'")).spawn(&redis.port.url());
    let (mut a, mut b) = (proxy.client(), proxy.client());
    a.run("AUTH a pw");
    b.run("AUTH b pw");
    proxy.warm(&mut a, "GET p:1");
    let _port = stop(redis, &proxy);
    assert_eq!(a.call("GET p:1"), "v");
    assert_eq!(b.call("GET p:1"), "none");
    let mut stranger = proxy.client();
    for command in ["GET p:1", "AUTH a pw", "GET p:1"] {
        assert_error(stranger.call(command), "");
    }
}

#[test]
fn the_breaker_of_a_silent_node_fails_its_commands_at_once_and_closes_when_it_answers() {
    let settings = "[upstream]\nbreaker = '1s'\ntimeout = '10m'\n[[rule]]\nmatch = 'p:*'\nserve_stale = '10m'";
    for fleet in Fleet::both_with(settings.into()) {
        let (proxy, silent) = (&fleet.sidecars[0], fleet.owner("p:1"));
        let (mut client, mut writer) = (warmed(proxy), proxy.client());
        let healthy = (0..20).map(|n| format!("q:{n}")).find(|key| !std::ptr::eq(fleet.owner(key), silent));
        silent.process.pause();
        writer.send("INCR {p:1}n");
        eventually("the breaker opens", || proxy.metric("breakers_open") == 1);
        assert_eq!(client.call("GET p:1"), "v");
        assert!(client.call("SET {p:1}x v").text().ends_with("its circuit breaker is open"));
        healthy.iter().for_each(|key| client.run(&format!("SET {key} v")));
        silent.process.resume();
        assert_eq!(writer.read(), "1");
        proxy.await_reply("EXISTS {p:1}x", "0");
        assert!(proxy.metric("breaker_trips_total") > 0);
    }
}

#[test]
fn a_read_in_flight_to_a_silent_node_gets_the_fallback_after_the_breakers_time() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, &config("fallback = 'none'\n[upstream]\nbreaker = '1s'\ntimeout = '10m'"));
    let mut client = warmed(&proxy);
    redis.process.pause();
    assert_eq!(client.call("GET p:2"), "none");
    redis.process.resume();
    eventually("Redis answers again", || client.call("GET p:2") == "(nil)");
}

#[test]
fn an_mget_across_a_dead_shard_keeps_the_values_of_the_live_ones() {
    let fleet = Fleet::both("fallback = 'none'").last().unwrap();
    let [mut client, _] = fleet.clients();
    client.run("MSET p:{a} v p:{c} v");
    fleet.owner("a").process.signal(Signal::KILL);
    eventually("only its key falls back", || client.call("MGET p:{a} p:{c}") == "[none v]");
}

#[test]
fn degrade_is_switched_by_a_reload_and_keeps_reads_from_redis() {
    let (redis, rule) = (Redis::start(), "serve_stale = '10m'\nfallback = 'none'");
    let proxy = Proxy::start(&redis.port, &config(rule));
    let mut client = warmed(&proxy);
    let switch = |on: bool| {
        let before = proxy.metric("config_reloads_total");
        proxy.replace_file("nearcache.toml", &config(&format!("{rule}\ndegrade = {on}")));
        proxy.process.signal(Signal::HUP);
        eventually("it has reloaded", || proxy.metric("config_reloads_total") > before);
    };
    switch(true);
    redis.run("MSET p:1 new p:2 new");
    let before = redis.calls("get");
    assert_eq!(client.pipeline(["GET p:1", "GET p:2", "HGETALL p:hash"]), ["v", "none", "[f v]"]);
    assert_error(client.call("STRLEN p:2"), "TURNEDAWAY");
    assert_eq!(redis.calls("get"), before);
    assert_eq!(client.call("MGET other p:2"), "[v none]");
    switch(false);
    assert_eq!(client.call("MGET p:1 p:2"), "[new new]");
}
