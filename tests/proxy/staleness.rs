//! Bounded: anyone else's write shows when its invalidation arrives, and within `max_staleness` if it never does.
//! What Redis doesn't announce at all is ended by `max_age`.

use crate::rig::Rig;
use crate::support::{NO_TIMERS, assert_error, await_reply, eventually, sleep_ms};

const BRIEF: &str = "[cache]\nmax_staleness = '200ms'\nmax_age = '10m'\n";

#[test]
fn a_direct_write_shows_when_its_invalidation_arrives() {
    let rig = Rig::start(NO_TIMERS);
    let writes = [("SET # new", "new"), ("DEL #", "(nil)"), ("RENAME # gone", "(nil)"), ("FLUSHALL", "(nil)")];
    for (key, (write, expected)) in ["a", "b", "c", "d"].into_iter().zip(writes) {
        let mut client = rig.reader_of(key);
        rig.redis.run(&write.replace('#', key));
        await_reply(&mut client, &format!("GET {key}"), expected);
    }
    assert!(rig.proxy.metric("invalidations_total") >= 3);
}

#[test]
fn a_cached_nil_ends_when_the_key_is_created() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.client();
    assert_eq!(rig.proxy.warm(&mut client, "GET k"), "(nil)");
    rig.redis.run("SET k v");
    await_reply(&mut client, "GET k", "v");
}

#[test]
fn a_key_is_tracked_again_after_each_invalidation() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    for value in ["1", "2", "3", "4"] {
        rig.redis.run(&format!("SET k {value}"));
        await_reply(&mut client, "GET k", value);
        assert_eq!(rig.proxy.warm(&mut client, "GET k"), value);
    }
}

#[test]
fn a_silent_link_serves_nothing_past_max_staleness() {
    for level in ["coordinated", "bounded"] {
        let rig = Rig::start(&format!("{BRIEF}consistency = '{level}'"));
        let mut client = rig.reader_of("k");
        rig.relay.hold_all();
        rig.redis.run("SET k new");
        sleep_ms(205);
        assert_eq!(rig.call_or_release(&mut client, "GET k"), "new", "{level}");
        assert!(rig.proxy.metric("proof_waits_total") > 0);
    }
}

#[test]
fn a_link_that_stays_silent_yields_an_error_and_never_the_old_value() {
    let rig = Rig::start(&format!("{BRIEF}[upstream]\ntimeout = '700ms'\nconnect_timeout = '700ms'"));
    let mut client = rig.reader_of("k");
    rig.relay.hold_all();
    rig.redis.run("SET k new");
    sleep_ms(205);
    assert_error(client.call("GET k"), "ERR nearcache");
    rig.relay.release();
    await_reply(&mut client, "GET k", "new");
}

#[test]
fn a_late_reply_proves_only_the_time_its_request_was_sent() {
    let rig = Rig::start(BRIEF);
    let (mut reader, mut other) = (rig.reader_of("k"), rig.client());
    rig.relay.hold_all();
    other.send("SET other 1");
    eventually("the write has run", || rig.redis.call("GET other") == "1");
    rig.redis.run("SET k new");
    sleep_ms(205);
    rig.relay.hold_invalidations();
    rig.relay.release_held();
    assert_eq!(other.read(), "OK");
    assert_eq!(rig.call_or_release(&mut reader, "GET k"), "new");
}

#[test]
fn a_paused_proxy_serves_nothing_stale_when_it_wakes() {
    let rig = Rig::start(BRIEF);
    let mut client = rig.reader_of("k");
    rig.proxy.process.pause();
    rig.change_unannounced("k");
    sleep_ms(205);
    client.send("GET k");
    rig.proxy.process.resume();
    assert_eq!(rig.read_or_release(&mut client), "new");
}

#[test]
fn an_entry_outlives_max_staleness_on_a_healthy_link() {
    let rig = Rig::start(BRIEF);
    let mut client = rig.reader_of("k");
    sleep_ms(500);
    assert_eq!(rig.reaching_redis(&mut client, "GET k", 3), 0);
}

#[test]
fn entries_end_with_their_link() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    rig.change_unannounced("k");
    rig.relay.cut();
    await_reply(&mut client, "GET k", "new");

    assert_eq!(rig.proxy.warm(&mut client, "GET k"), "new");
    rig.redis.run("SET k newer");
    await_reply(&mut client, "GET k", "newer");
}

#[test]
fn max_age_ends_an_entry_that_a_direct_swapdb_outdated() {
    let rig = Rig::start("[cache]\nmax_age = '600ms'");
    let mut client = rig.reader_of("k");
    rig.redis.run("SWAPDB 0 1");
    sleep_ms(605);
    assert_eq!(client.call("GET k"), "(nil)");
}

#[test]
fn a_key_pushed_out_of_the_tracking_table_is_not_left_stale() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("CONFIG SET tracking-table-max-keys 4");
    let mut client = rig.client();
    for key in 0..20 {
        client.run(&vec![format!("GET {key}"); 5].join(";"));
    }
    assert!(rig.proxy.metric("hits_total") > 0);
    for key in 0..20 {
        rig.redis.run(&format!("SET {key} new"));
        await_reply(&mut client, &format!("GET {key}"), "new");
    }
}
