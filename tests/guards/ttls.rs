//! `ttl_jitter`, `stale_for` and `refresh_ahead`.

use std::assert_matches;

use crate::fleet::{Fleet, LEASE};
use crate::support::{eventually, sleep_ms};

#[test]
fn jitter_spreads_every_relative_ttl_and_spares_conditional_sets_and_other_keys() {
    for fleet in Fleet::both("ttl_jitter = 0.5") {
        let [mut client, _] = fleet.clients();
        let mut span = |form: &str| {
            let ttl = |_| {
                client.run("SET p:1 v; DEL p:2");
                client.pipeline(form.split(';'));
                client.call(format!("TTL {}", form.split(' ').find(|word| word.contains(':')).unwrap())).int()
            };
            let ttls: Vec<_> = (0..40).map(ttl).collect();
            (*ttls.iter().min().unwrap(), *ttls.iter().max().unwrap())
        };
        let jittered = [
            "SET p:1 v EX 1000",
            "SETEX p:1 1000 v",
            "PSETEX p:1 1000000 v",
            "EXPIRE p:1 1000",
            "GETEX p:1 PX 1000000",
            "MULTI; PEXPIRE p:1 1000000 ; EXEC",
            "WATCH p:1 ; MULTI; SET p:1 v EX 1000; EXEC",
        ];
        for form in jittered {
            assert_matches!(span(form), (990..1250, 1251..=1500), "{form}");
        }
        for form in ["SET p:2 v NX EX 1000", "SET p:1 v EX 1000 XX", "SET q:1 v EX 1000"] {
            assert_matches!(span(form), (990.., ..=1000), "{form}");
        }
        assert_eq!(fleet.metric("ttl_jittered_total"), 40 * jittered.len() as u64);
    }
}

#[test]
fn a_key_outlives_its_ttl_in_redis_and_ttl_commands_report_the_logical_one() {
    for fleet in Fleet::both("stale_for = '1000s'") {
        let [mut client, _] = fleet.clients();
        client.run("SET p:1 v EX 100; SET p:2 v; SET p:3 v EXAT 99999999999");
        assert!((1090..=1100).contains(&fleet.direct("TTL p:1").int()));
        assert!((90..=100).contains(&client.call("TTL p:1").int()));
        assert!((90_000..=100_000).contains(&client.call("PTTL p:1").int()));
        assert!((90..=100).contains(&client.pipeline(["MULTI", "TTL p:1", "EXEC"])[2].items()[0].int()));
        assert_eq!(client.pipeline(["TTL p:2", "PTTL p:none", "EXPIRETIME p:3"]), ["-1", "-2", "99999999999"]);
        fleet.direct("EXPIRE p:1 500");
        assert_eq!(client.call("TTL p:1"), "0");
        assert_eq!(client.pipeline(["EXPIRE p:1 0", "EXISTS p:1"]), ["1", "0"]);
    }
}

#[test]
fn past_its_logical_ttl_one_caller_rebuilds_a_hot_key_while_the_others_hit_the_old_value() {
    for fleet in Fleet::both(&format!("{LEASE}\nstale_for = '1000s'")) {
        let [mut rebuilder, mut reader] = fleet.clients();
        rebuilder.run("SET p:1 old PX 2500");
        assert_eq!(fleet.sidecars[0].warm(&mut rebuilder, "GET p:1"), "old");
        eventually("the key is due", || rebuilder.call("GET p:1") == "(nil)");
        assert_eq!(rebuilder.call("PTTL p:1"), "0");
        assert_eq!(rebuilder.call("MGET p:1"), "[old]");
        assert_eq!(reader.call("GET p:1"), "old");
        assert_eq!(fleet.sidecars[1].warm(&mut reader, "GET p:1"), "old");
        rebuilder.run("SET p:1 new NX EX 100");
        eventually("the new value shows", || reader.call("GET p:1") == "new");
        assert_eq!(fleet.lease_reads("rebuild"), 1);
    }
}

#[test]
fn a_rebuilder_that_stores_nothing_is_replaced_after_its_lease() {
    let fleet = Fleet::single("lease = '300ms'\nstale_for = '1000s'");
    let [mut first, mut second] = fleet.clients();
    first.run("SET p:1 old PX 1");
    sleep_ms(5);
    assert_eq!(first.call("GET p:1"), "(nil)");
    eventually("another caller rebuilds", || second.call("GET p:1") == "(nil)");
    assert_eq!(fleet.direct("GET p:1"), "old");
}

#[test]
fn refresh_ahead_rebuilds_before_the_ttl_ends_and_leaves_the_ttl_alone() {
    let fleet = Fleet::single(&format!("{LEASE}\nrefresh_ahead = '100s'"));
    let [mut first, mut second] = fleet.clients();
    first.run("SET p:far v EX 200; SET p:lasting v; SET p:near old EX 90");
    assert!(fleet.direct("TTL p:near").int() <= 90);
    assert_eq!(first.call("MGET p:far p:lasting p:near"), "[v v (nil)]");
    assert_eq!(second.call("GET p:near"), "old");
    first.run("SET p:near new EX 200");
    eventually("the new value shows", || second.call("GET p:near") == "new");
}
