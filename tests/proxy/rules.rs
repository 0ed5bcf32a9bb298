//! The rule keys `match`, `cache`, `consistency` and `coordinates`.
//! Each test also shows that a key outside the rule keeps the defaults.

use crate::rig::Rig;
use crate::support::NO_TIMERS;

fn rig(rules: &str) -> Rig {
    Rig::start(&format!("{NO_TIMERS}{rules}"))
}

#[track_caller]
fn assert_cached(rig: &Rig, cached: &[&str], forwarded: &[&str]) {
    let mut client = rig.client();
    for key in cached {
        rig.proxy.warm(&mut client, &format!("GET {key}"));
    }
    for key in forwarded {
        assert_eq!(rig.reaching_redis(&mut client, &format!("GET {key}"), 6), 6, "{key}");
    }
}

#[test]
fn match_is_a_redis_glob_with_captures() {
    let patterns = ["rate:*", "a?c", "n[0-4]", "x[^y]", r"star\*", "user:<id>:seen"];
    let rig = rig(&patterns.map(|pattern| format!("[[rule]]\nmatch = '{pattern}'\ncache = false\n")).concat());
    assert_cached(
        &rig,
        &["rate", "my:rate:1", "RATE:1", "ac", "n5", "xy", "stars", "user:7:name"],
        &["rate:", "rate:1:2", "abc", "n3", "xz", "star*", "user:7:seen"],
    );
}

#[test]
fn the_first_matching_rule_applies() {
    let rig = rig("[[rule]]\nmatch = 'a:keep:*'\ncache = true\n[[rule]]\nmatch = 'a:*'\ncache = false");
    assert_cached(&rig, &["a:keep:1", "b"], &["a:other"]);
}

#[test]
fn an_mget_fetches_its_uncached_key_every_time() {
    let rig = rig("[[rule]]\nmatch = 'live'\ncache = false");
    let mut client = rig.reader_of("k");
    for value in 0..6 {
        rig.redis.run(&format!("SET live {value}"));
        assert_eq!(client.call("MGET k live").to_string(), format!("[old {value}]"));
    }
}

#[test]
fn a_strict_rule_applies_to_its_keys_alone() {
    for (read, expected) in [("GET exact", "new"), ("MGET k exact", "[old new]")] {
        let rig = rig("[[rule]]\nmatch = 'exact'\nconsistency = 'strict'");
        let (mut client, _) = (rig.reader_of("k"), rig.reader_of("exact"));
        rig.change_unannounced("exact");
        assert_eq!(client.call("GET k"), "old");
        assert_eq!(rig.call_or_release(&mut client, read), expected);
    }
}

#[test]
fn a_bounded_rule_applies_to_its_keys_alone() {
    let rig = rig("[[rule]]\nmatch = 'loose'\nconsistency = 'bounded'");
    let (mut reader, mut worker) = (rig.reader_of("k"), rig.reader_of("loose"));
    rig.change_unannounced("k");
    rig.redis.run("SET loose new; RPUSH jobs go");
    assert_eq!(worker.call("BLPOP jobs 0"), "[jobs go]");
    assert_eq!(reader.call("GET loose"), "old");
    assert_eq!(rig.call_or_release(&mut reader, "GET k"), "new");
}

#[test]
fn replies_on_keys_that_do_not_coordinate_make_no_read_wait() {
    let rig = rig("[[rule]]\nmatch = 'rate:*'\ncoordinates = false");
    let (mut reader, mut counter) = (rig.reader_of("k"), rig.client());
    counter.run("SELECT 1; GET a");
    rig.change_unannounced("k");
    assert_eq!(counter.call("INCR rate:1"), "1");
    assert_eq!(reader.call("GET k"), "old");

    assert_eq!(counter.call("INCR turn"), "1");
    assert_eq!(rig.call_or_release(&mut reader, "GET k"), "new");
}

#[test]
fn a_key_that_does_not_coordinate_still_shows_own_writes() {
    let rig = rig("[[rule]]\nmatch = 'k'\ncoordinates = false");
    let mut client = rig.reader_of("k");
    rig.relay.hold_invalidations();
    client.send_all(["APPEND k er", "GET k"]);
    assert_eq!([rig.read_or_release(&mut client), rig.read_or_release(&mut client)], ["5", "older"]);
}
