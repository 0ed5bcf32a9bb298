//! Isolated: a client is served only what its own credentials and database fetched, and Redis judges every AUTH.

use crate::rig::{Rig, Twins};
use crate::support::{Launch, NO_TIMERS, Port, Proxy, Redis, assert_error, await_reply, eventually};

#[test]
fn a_client_that_has_not_authenticated_gets_nothing_from_the_cache() {
    let twins = Twins::prepared("SET k v; CONFIG SET requirepass pw");
    let mut member = twins.pair(2);
    member.step("AUTH pw");
    twins.proxy.warm(&mut member.proxied, "GET k");
    twins.pair(2).step(
        "GET k; MGET k; PING; ECHO a; SELECT 1; MULTI; SUBSCRIBE c; BLPOP l 1; CLIENT ID; \
         CLIENT SETNAME a; AUTH; AUTH a b c; AUTH wrong; AUTH nobody pw; GET k; AUTH default pw; GET k",
    );
    for command in ["HELLO", "HELLO 3", "NEARCACHE STATS", "NEARCACHE PURGE"] {
        assert_error(twins.proxy.client().call(command), "NOAUTH");
    }
}

#[test]
fn auth_to_a_server_without_a_password_gets_the_answer_of_redis() {
    Twins::start().pair(2).step("AUTH pw; AUTH default anything; AUTH nobody pw; GET k");
}

#[test]
fn a_failed_auth_keeps_the_earlier_user() {
    let twins = Twins::prepared("ACL SETUSER ann on >pw ~a* +@all");
    twins.pair(2).step("AUTH ann pw; AUTH ann wrong; HELLO 3 AUTH ann wrong; ACL WHOAMI; GET a; GET b");
}

#[test]
fn a_user_who_may_not_select_keeps_the_database_chosen_before_and_reaches_no_other() {
    let twins = Twins::prepared("ACL SETUSER ann on >pw ~* +@all -select; SELECT 8; SET k eight; SELECT 9; SET k nine");
    for protocol in [2, 3] {
        let mut pair = twins.pair(protocol);
        pair.step("SELECT 9; AUTH ann pw; GET k; ACL WHOAMI; WATCH k; GET k; GET none; UNWATCH");
        pair.step("SELECT 8; GET k; MULTI; SELECT 8; EXEC; GET k; SELECT 9; SELECT 0; GET k");
    }
}

#[test]
fn a_failed_auth_in_a_pipeline_is_answered_in_its_place() {
    let rig = Rig::start("");
    let replies = rig.client().pipeline(["SET k v", "AUTH nobody pw", "GET k"]);
    assert!(replies[0] == "OK" && replies[1].is_error("WRONGPASS") && replies[2] == "v", "{replies:?}");
}

#[test]
fn a_user_is_not_served_a_key_or_a_command_that_its_acl_forbids() {
    let rig = Rig::start(NO_TIMERS);
    rig.reader_of("secret");
    assert_eq!(rig.proxy.warm(&mut rig.user("owner", "~* +@all"), "GET secret"), "old");
    let (mut narrow, mut mute) = (rig.user("narrow", "~public:* +@all"), rig.user("mute", "~* +@all -get"));
    for _ in 0..8 {
        assert_eq!(mute.call("MGET secret"), "[old]");
        assert_error(narrow.call("GET secret"), "NOPERM");
        assert_error(narrow.call("MGET public:a secret"), "NOPERM");
        assert_error(mute.call("GET secret"), "NOPERM");
    }
}

#[test]
fn a_user_that_may_get_but_not_mget_is_refused_mget_of_warm_keys() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.user("ann", "~* +@all -mget");
    rig.proxy.warm(&mut client, "GET k");
    for _ in 0..4 {
        assert_error(client.call("MGET k"), "NOPERM");
    }
}

#[test]
fn a_user_does_not_join_the_fetch_of_another() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SET secret hidden");
    let (mut owner, mut narrow) = (rig.client(), rig.user("narrow", "~public:* +@all"));
    rig.relay.hold_containing("hidden");
    owner.send("GET secret");
    rig.relay.await_held();
    assert_error(rig.call_or_release(&mut narrow, "GET secret"), "NOPERM");
}

#[test]
fn auth_takes_effect_between_two_commands_of_a_pipeline() {
    let twins = Twins::prepared("SET k v; ACL SETUSER narrow on >pw ~public:* +@all");
    let mut pair = twins.pair(2);
    twins.proxy.warm(&mut pair.proxied, "GET k");
    pair.pipeline("GET k; AUTH narrow pw; GET k; SET k w; AUTH default x; GET k");
}

#[test]
fn a_pooled_connection_keeps_no_rights_of_its_last_user() {
    let twins = Twins::prepared("SET k v; ACL SETUSER narrow on >pw ~public:* +@all");
    twins.pair(2).step("WATCH k; UNWATCH; BLPOP l 0.002");
    twins.pair(2).step("AUTH narrow pw; WATCH k; BLPOP l 0.002; MULTI; GET k; EXEC");
    twins.pair(2).step("WATCH k; AUTH narrow pw; GET k; UNWATCH; GET k; ACL WHOAMI");
    twins.pair(2).step("WATCH k; GET k; ACL WHOAMI");
}

#[test]
fn each_database_has_its_own_entries() {
    let rig = Rig::start(NO_TIMERS);
    let (mut zero, mut one) = (rig.reader_of("k"), rig.client());
    one.run("SELECT 1");
    assert_eq!(one.call("GET k"), "(nil)");
    assert_eq!(rig.proxy.warm(&mut one, "GET k"), "(nil)");
    assert_eq!(zero.call("GET k"), "old");
    zero.run("SWAPDB 0 1");
    assert_eq!([zero.call("GET k"), one.call("GET k")], ["(nil)", "old"]);
}

#[test]
fn an_old_password_is_refused_though_its_link_is_still_open() {
    let rig = Rig::start("");
    let mut early = rig.user("ann", "~* +@all");
    rig.proxy.warm(&mut early, "GET k");
    rig.redis.run("ACL SETUSER ann resetpass >changed");
    assert_error(rig.client().call("AUTH ann pw"), "WRONGPASS");
    assert_error(rig.client().call("HELLO 3 AUTH ann pw"), "WRONGPASS");
    assert_eq!(rig.client().call("AUTH ann changed"), "OK");
    assert_eq!(early.call("SET k v"), "OK");
}

#[test]
fn an_acl_narrowed_through_the_proxy_applies_at_once() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.user("ann", "~* +@all");
    rig.proxy.warm(&mut client, "GET k");
    rig.client().run("ACL SETUSER ann resetkeys ~other");
    assert_error(client.call("GET k"), "NOPERM");
}

#[test]
fn a_deleted_user_is_served_no_more_and_never_becomes_the_default_user() {
    let rig = Rig::start(NO_TIMERS);
    rig.reader_of("k");
    let mut client = rig.user("ann", "~* +@all");
    rig.proxy.warm(&mut client, "GET k");
    rig.redis.run("ACL DELUSER ann");
    let mut is_refused = || client.try_call("GET k").is_none_or(|reply| reply.is_error(""));
    eventually("the user is refused", &mut is_refused);
    assert!((0..5).all(|_| is_refused()));
}

#[test]
fn a_user_that_may_not_track_reads_from_redis_while_others_hit() {
    let rig = Rig::start(NO_TIMERS);
    let mut reader = rig.reader_of("k");
    for (name, rules) in [("plain", "+@read +@write"), ("untracked", "+@all -client"), ("untimed", "+@all -pttl")] {
        let mut client = rig.user(name, &format!("~* {rules}"));
        assert_eq!(rig.reaching_redis(&mut client, "GET k", 8), 8, "{name}");
        assert_eq!(client.pipeline(["SET j 1", "GET j", "GET k"]), ["OK", "1", "old"], "{name}");
    }
    assert!(rig.proxy.hit(&mut reader, "GET k").is_some());
}

fn assert_proxies_without_caching(proxy: &Proxy, redis: &Redis) {
    let mut client = proxy.client();
    client.run("SET k old");
    assert!((0..8).all(|_| client.call("GET k") == "old"));
    assert_eq!(redis.calls("get"), 8);
    redis.run("SET k new");
    await_reply(&mut client, "GET k", "new");
    assert_eq!(client.call("NEARCACHE STATS").field("caching").as_deref(), Some("off"));
    assert_eq!((proxy.metric("caching_enabled"), proxy.metric("caching_off")), (0, 1));
}

#[test]
fn a_sidecar_that_may_not_track_says_why_it_caches_nothing() {
    let redis = Redis::start();
    redis.run("ACL SETUSER plain on >pw ~* +@read +@write");
    let proxy = Launch::new("").start(&format!("redis://plain:pw@{}", redis.port));
    assert_proxies_without_caching(&proxy, &redis);
    proxy.process.await_log("NOPERM");
}

#[test]
fn a_server_without_tracking_or_resp3_is_proxied_without_caching() {
    for command in ["CLIENT", "HELLO"] {
        let redis = Redis::start_on(Port::reserve(), &format!("rename-command {command} ''"));
        assert_proxies_without_caching(&Proxy::start(&redis.port, ""), &redis);
    }
}

#[test]
fn a_cache_of_size_zero_caches_nothing() {
    let redis = Redis::start();
    assert_proxies_without_caching(&Proxy::start(&redis.port, "[cache]\nmax_memory = 0"), &redis);
}
