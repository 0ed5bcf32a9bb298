//! The SET of a load that began before a DEL leaves its key absent.

use crate::fleet::{Fleet, LEASE};

#[test]
fn every_form_of_backfill_is_stored_in_time_and_refused_after_a_del() {
    let large = format!("SET p:1 {}", "x".repeat(1_100_000));
    for fleet in Fleet::both(LEASE) {
        let [mut reader, mut writer] = fleet.clients();
        for (backfill, in_time, late) in [
            ("SET p:1 v", "OK", "OK"),
            ("SET p:1 v EX 60", "OK", "OK"),
            ("SETEX p:1 60 v", "OK", "OK"),
            ("MSET other v p:1 v", "OK", "OK"),
            ("SET p:1 v NX", "OK", "(nil)"),
            ("SETNX p:1 v", "1", "0"),
            ("MULTI; SET p:1 v; EXPIRE p:1 60; EXEC", "[OK 1]", "[OK 0]"),
            (&large, "OK", "OK"),
        ] {
            for (is_late, expected) in [(false, in_time), (true, late)] {
                assert_eq!(reader.call("GET p:1"), "(nil)");
                if is_late {
                    assert_eq!(writer.call("DEL p:1"), "0");
                }
                assert_eq!(reader.pipeline(backfill.split(';')).pop().unwrap(), expected, "{backfill:.40}");
                assert_eq!(writer.call("DEL p:1").int(), i64::from(!is_late), "{backfill:.40}");
            }
        }
        assert_eq!(fleet.direct("GET other"), "v");
        assert_eq!(fleet.metric("backfills_refused_total"), 6);
    }
}

#[test]
fn every_form_of_deletion_or_replacement_voids_the_lease() {
    for fleet in Fleet::both(LEASE) {
        let [mut reader, mut writer] = fleet.clients();
        for delete in
            ["UNLINK a p:1 b", "GETDEL p:1", "EXPIRE p:1 0", "SET p:1 new", "MULTI; GET p:1; DEL p:1; GET p:1; EXEC"]
        {
            assert_eq!(reader.call("GET p:1"), "(nil)");
            assert!(writer.pipeline(delete.split(';')).iter().all(|reply| !reply.is_error("")));
            assert_eq!(reader.call("SET p:1 outdated"), "OK");
            assert_eq!(fleet.direct("GET p:1"), "(nil)", "{delete}");
        }
    }
}

#[test]
fn a_del_lets_a_waiter_load_afresh_and_the_older_load_cannot_replace_its_value() {
    let fleet = Fleet::single(LEASE);
    let ([mut slow, mut waiter], [mut writer, _]) = (fleet.clients(), fleet.clients());
    assert_eq!(slow.call("GET p:1"), "(nil)");
    waiter.send("GET p:1");
    waiter.assert_silent();
    writer.run("DEL p:1");
    assert_eq!(waiter.read(), "(nil)");
    waiter.run("SET p:1 new");
    assert_eq!(fleet.direct("GET p:1"), "new");
    slow.run("SET p:1 old");
    assert_eq!(fleet.direct("GET p:1"), "(nil)");
}

#[test]
fn a_pool_may_send_the_set_on_another_connection_and_a_doubtful_one_is_not_kept() {
    let fleet = Fleet::single(LEASE);
    let ([mut first, mut writer], [mut second, _]) = (fleet.clients(), fleet.clients());
    first.run("GET p:1");
    writer.run("DEL p:1");
    second.run("GET p:1");
    // Each load's SET comes on the other's connection.
    second.run("SET p:1 old");
    assert_eq!(fleet.direct("GET p:1"), "(nil)");
    first.run("SET p:1 new");
    assert_eq!(fleet.direct("GET p:1"), "(nil)");
    assert_eq!(first.call("GET p:1"), "(nil)");
    second.run("SET p:1 new");
    assert_eq!(fleet.direct("GET p:1"), "new");
}

#[test]
fn a_set_that_follows_no_nil_does_not_let_a_late_backfill_through() {
    let fleet = Fleet::single(LEASE);
    let [mut slow, mut writer, mut next] = [(); 3].map(|()| fleet.sidecars[0].client());
    for (key, update, is_read_again) in [
        ("p:1", "DEL p:1; SET p:1 new", false),
        ("p:2", "SET p:2 warm; DEL p:2", false),
        ("p:3", "DEL p:3; SET p:3 new", true),
    ] {
        assert_eq!(slow.call(format!("GET {key}")), "(nil)");
        writer.run(update);
        if is_read_again {
            assert_eq!(next.call(format!("GET {key}")), "(nil)");
        }
        assert_eq!(slow.call(format!("SET {key} old")), "OK");
        assert_eq!(fleet.direct(&format!("GET {key}")), "(nil)", "{update}");
        next.run(&format!("SET {key} new"));
        assert_eq!(fleet.direct(&format!("GET {key}")), "new");
    }
}

#[test]
fn all_the_loads_of_a_multiplexed_connection_may_store() {
    let fleet = Fleet::single(LEASE);
    let [mut shared, _] = fleet.clients();
    assert_eq!(shared.pipeline(["GET p:1"; 3]), ["(nil)"; 3]);
    for _ in 0..3 {
        shared.run("SET p:1 row");
        assert_eq!(fleet.direct("GET p:1"), "row");
    }
}

#[test]
fn a_backfill_that_redis_refuses_gets_its_error() {
    let fleet = Fleet::single(LEASE);
    let [mut client, _] = fleet.clients();
    for set in ["SET p:1 v EX 0", "SET p:1 v BOGUS"] {
        client.run("GET p:1");
        assert_eq!(client.call(set), fleet.direct(set));
    }
}
