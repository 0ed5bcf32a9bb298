//! Stopping, reloading and the warm start.

use rustix::process::Signal;

use crate::rig::Rig;
use crate::support::{Client, Launch, NO_TIMERS, Port, Proxy, Redis, assert_error, eventually};

fn reload(proxy: &Proxy, file: &str, text: &str, result: &str) {
    let counter = format!("config_reloads_total{{result=\"{result}\"}}");
    let before = proxy.metric(&counter);
    proxy.replace_file(file, text);
    eventually("the changed file is loaded", || proxy.metric(&counter) > before);
}

#[test]
fn sigterm_finishes_what_is_in_flight_and_closes_idle_and_blocked_clients() {
    let mut rig = Rig::start("");
    let (mut busy, mut idle, mut blocked, mut open) = (rig.client(), rig.client(), rig.client(), rig.client());
    idle.run("PING");
    busy.run("PING");
    open.run("MULTI; INCR m");
    blocked.send("BLPOP jobs 0");
    rig.redis.await_blocked(1);
    rig.relay.hold_containing(":41");
    busy.send("INCRBY n 41");
    rig.relay.await_held();
    rig.proxy.process.signal(Signal::TERM);
    assert_eq!((idle.read_to_close(), blocked.read_to_close()), (String::new(), String::new()));
    assert_eq!(rig.proxy.http("/readyz").0, 503);
    assert!(std::net::TcpStream::connect(rig.proxy.port.address()).is_err(), "it still accepts clients");
    rig.relay.release();
    assert_eq!(busy.read(), "41");
    assert_eq!(open.call("EXEC"), "[1]");
    assert!(rig.proxy.await_exit().success());
}

#[test]
fn a_client_that_never_finishes_holds_up_the_exit_only_for_the_grace() {
    let mut rig = Rig::start("[shutdown]\ngrace = '200ms'");
    let mut client = rig.client();
    client.run("MULTI");
    rig.proxy.process.signal(Signal::TERM);
    assert!(rig.proxy.await_exit().success());
    assert!(rig.proxy.process.log().contains("still busy"));
}

#[test]
fn a_swapped_file_changes_rules_and_limits_without_dropping_a_client() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    reload(&rig.proxy, "nearcache.toml", "[limits]\nconnections = 1\n[[rule]]\nmatch = 'k'\ncache = false", "ok");
    assert_eq!(rig.reaching_redis(&mut client, "GET k", 5), 5);
    assert_error(rig.client().read(), "ERR max number of clients");
    reload(&rig.proxy, "nearcache.toml", "[cache]\nmax_memory = '1MiB'", "ok");
    assert_eq!(rig.proxy.warm(&mut client, "GET k"), "old");
    assert_eq!(rig.proxy.metric("cache_max_bytes"), 1 << 20);
}

#[test]
fn sighup_reloads_and_an_unchanged_file_keeps_the_entries() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    rig.proxy.process.signal(Signal::HUP);
    eventually("it reloads", || rig.proxy.metric("config_reloads_total") == 1);
    assert!(rig.proxy.hit(&mut client, "GET k").is_some());
}

#[test]
fn a_bad_file_keeps_the_old_settings_and_says_so() {
    let rig = Rig::start("[[rule]]\nmatch = 'k'\ncache = false");
    reload(&rig.proxy, "nearcache.toml", "[cache]\nmax_memroy = '1MiB'", "error");
    assert_eq!(rig.proxy.metric("config_valid"), 0);
    rig.proxy.process.await_log("max_memroy");
    assert_eq!(rig.reaching_redis(&mut rig.client(), "GET k", 5), 5);
    reload(&rig.proxy, "nearcache.toml", "[log]\nlevel = 'warn'", "ok");
    assert_eq!(rig.proxy.metric("config_valid"), 1);
    rig.proxy.process.await_log("`log` changes only at a restart");
}

#[test]
fn an_emptied_file_does_not_drop_the_password() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, "[listen]\npassword = 'pw'");
    proxy.replace_file("nearcache.toml", "");
    eventually("the file is refused", || proxy.metric("config_valid") == 0);
    assert!(proxy.client().call("GET k").is_error("NOAUTH"));
    proxy.replace_file("nearcache.toml", "# defaults");
    proxy.await_reply("SET k v", "OK");
}

#[test]
fn a_rotated_password_is_used_without_dropping_a_client() {
    let redis = Redis::start();
    redis.run("SET k v; ACL SETUSER app on >first ~* +@all");
    let launch = Launch::new("[upstream]\npassword_file = 'secret'").file("secret", "first\n");
    let proxy = launch.start(&format!("redis://app@{}", redis.port));
    let mut client = proxy.client();
    proxy.warm(&mut client, "GET k");
    redis.run("ACL SETUSER app resetpass >second");
    reload(&proxy, "secret", "second\n", "ok");
    redis.run("CLIENT KILL USER app");
    assert_eq!(proxy.warm(&mut client, "GET k"), "v");
    assert_eq!(client.call("DBSIZE"), "1");
}

fn start_ready(redis: &Redis, config: &str) -> (Proxy, Client) {
    let proxy = Proxy::start(&redis.port, &format!("{NO_TIMERS}{config}"));
    eventually("the proxy is ready", || proxy.http("/readyz").0 == 200);
    let client = proxy.client();
    (proxy, client)
}

#[test]
fn listed_keys_hit_from_their_first_read_in_both_protocols() {
    let redis = Redis::start();
    redis.run("SET s v; HSET h f 1; RPUSH l a; SADD t a; ZADD z 1 a; XADD x * f 1");
    let (proxy, _) = start_ready(&redis, "[warm]\nkeys = ['s', 'h', 'l', 't', 'z', 'x', 'none']");
    for mut client in [2, 3].map(|protocol| proxy.client().speaking(protocol)) {
        for read in ["GET s", "HGETALL h", "LRANGE l 0 -1", "SMEMBERS t", "ZRANGE z 0 -1", "GET none"] {
            assert!(proxy.hit(&mut client, read).is_some(), "`{read}` was not warm");
        }
    }
}

#[test]
fn the_warm_start_ends_at_its_time_limit_without_redis() {
    let proxy = Launch::new("[warm]\nkeys = ['k']\ntimeout = '300ms'").spawn(&Port::reserve().url());
    eventually("the proxy is ready", || proxy.http("/readyz").0 == 200);
    proxy.process.await_log("before the warm start has finished");
}

#[test]
fn the_next_run_warms_the_hot_keys_from_their_names_alone() {
    let (redis, dir) = (Redis::start(), tempfile::tempdir().unwrap());
    let (file, key) = (dir.path().join("hot"), &b"odd key\n%\xff"[..]);
    let config = format!("[warm]\nfile = {file:?}");
    let (mut first, mut client) = start_ready(&redis, &config);
    client.call(&[b"SET", key, b"the-value"][..]);
    client.pipeline(vec![&[b"GET", key][..]; 200]);
    first.process.signal(Signal::TERM);
    assert!(first.await_exit().success());
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "nearcache hot keys 1\nodd%20key%0A%25%FF\n");
    let (second, mut client) = start_ready(&redis, &config);
    assert_eq!(client.call(&[b"GET", key][..]), "the-value");
    assert_eq!(second.metric("hits_total"), 1);
}

#[test]
fn warm_fetches_the_matching_keys_that_the_caller_may_read() {
    let rig = Rig::start(NO_TIMERS);
    rig.client().pipeline((0..3000).map(|index| format!("SET p:{index} v")));
    rig.redis.run("SET other v; SET p:secret v");
    let mut client = rig.user("ann", "~p:[0-9]* ~other +@all");
    assert_eq!(client.call("NEARCACHE WARM p:*"), "3000");
    assert!(rig.proxy.hit(&mut client, "GET p:2999").is_some());
    assert!(rig.proxy.hit(&mut client, "GET other").is_none());
    assert_error(client.call("GET p:secret"), "NOPERM");
}
