//! Shadow mode, hot and big keys, and `unlink`.

use crate::rig::Rig;
use crate::support::{NO_TIMERS, assert_error, eventually};

#[test]
fn in_shadow_mode_every_reply_is_redis_s_and_would_be_hits_are_counted() {
    let rig = Rig::start(&format!("{NO_TIMERS}shadow = true"));
    rig.redis.run("MSET a 1 b 2");
    let mut client = rig.client();
    assert!(rig.reaching_redis(&mut client, "GET a", 20) >= 20);
    assert_eq!(rig.reaching_redis(&mut client, "MGET a b", 20), 20);
    assert_eq!((rig.proxy.metric("shadow_hits_total"), rig.proxy.metric("misses_total")), (56, 4));
    assert_eq!(rig.proxy.metric("hits_total") + rig.proxy.metric("shadow_mismatches_total"), 0);
    // Redis does not announce this, so the local tier would be wrong.
    rig.redis.run("SWAPDB 0 1");
    assert_eq!((client.call("GET a"), client.call("MGET a b")), (rig.redis.call("GET a"), rig.redis.call("MGET a b")));
    assert_eq!(rig.proxy.metric("shadow_mismatches_total"), 3);
}

#[test]
fn hotkeys_lists_key_rate_hit_ratio_and_shard_hottest_first() {
    let rig = Rig::start("");
    let mut client = rig.client();
    eventually("the hot keys lead", || {
        client.pipeline([vec!["GET star"; 60], vec!["GET second"; 20], vec!["GET rare"]].concat());
        let rows: Vec<_> = client.call("NEARCACHE HOTKEYS 2").items().iter().map(|row| row.items()).collect();
        rows.len() == 2
            && rows[0][0] == "star"
            && rows[1][0] == "second"
            && rows[0][1].int() > rows[1][1].int()
            && rows[0][2].text().parse::<f64>().unwrap() > 0.9
            && rows[0][3].text() == rig.relay.port.to_string()
    });
    assert_error(client.call("NEARCACHE HOTKEYS many"), "ERR count");
}

#[test]
fn a_big_key_is_listed_the_first_time_that_it_passes_either_way() {
    let rig = Rig::start("");
    rig.redis.run("SETRANGE read 49999 x; SETRANGE among 29999 x");
    let mut client = rig.client();
    client.run(&format!("SET written {}; GET read; MGET none among", "x".repeat(2_000_000)));
    assert_eq!(client.call("NEARCACHE BIGKEYS"), "[[written 2000000] [read 50000] [among 30000]]");
    client.run("DEL written");
    assert_eq!(client.call("NEARCACHE BIGKEYS 1"), "[[read 50000]]");
}

#[test]
fn hot_and_big_keys_show_only_what_the_caller_may_read() {
    let rig = Rig::start("");
    rig.redis.run("SETRANGE secret 49999 x; SETRANGE public 29999 x");
    rig.client().pipeline([["GET secret", "GET public"]; 50].concat());
    let (mut narrow, mut elsewhere) = (rig.user("ann", "~public %W~secret +@all"), rig.client());
    elsewhere.run("SELECT 1");
    for listing in ["NEARCACHE HOTKEYS", "NEARCACHE BIGKEYS"] {
        let keys: Vec<_> = narrow.call(listing).items().iter().map(|row| row.items()[0].text()).collect();
        assert_eq!(keys, ["public"]);
        assert_eq!(elsewhere.call(listing), "[]");
    }
}

#[test]
fn a_rule_sends_del_as_unlink_in_transactions_too() {
    let rig = Rig::start("[[rule]]\nmatch = 'big:*'\nunlink = true");
    rig.redis.run("MSET big:1 v big:2 v big:3 v small v");
    let mut client = rig.client();
    assert_eq!(
        (client.call("DEL big:1"), client.call("DEL small")),
        (rig.redis.call("INCR one"), rig.redis.call("INCR two"))
    );
    assert_eq!(client.pipeline(["MULTI", "DEL big:2", "EXEC"])[2], "[1]");
    client.run("MULTI; DEL big:3; EXEC");
    assert_eq!((rig.redis.calls("unlink"), rig.redis.calls("del")), (3, 1));
}
