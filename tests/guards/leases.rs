//! One caller in the fleet gets the nil, and the others wait for its value.

use crate::fleet::{Fleet, LEASE};
use crate::support::{Client, GRACE, eventually, sleep_ms};

#[track_caller]
fn waiters(fleet: &Fleet, read: &str) -> Vec<Client> {
    let mut waiters: Vec<_> = (0..3).flat_map(|_| fleet.clients()).collect();
    waiters.iter_mut().for_each(|waiter| waiter.send(read));
    waiters.iter_mut().for_each(Client::assert_silent);
    waiters
}

#[test]
fn one_caller_gets_the_nil_and_the_others_get_its_value_whatever_the_hash_tag() {
    for fleet in Fleet::both(LEASE) {
        for key in ["p:1", "p:{tag}", "p:{}x}"] {
            let [mut holder, _] = fleet.clients();
            assert_eq!(holder.call(format!("GET {key}")), "(nil)");
            let waiters = waiters(&fleet, &format!("GET {key}"));
            assert_eq!(holder.call(format!("SET {key} row EX 60")), "OK");
            waiters.into_iter().for_each(|mut waiter| assert_eq!(waiter.read(), "row"));
        }
        assert_eq!((fleet.lease_reads("granted"), fleet.lease_reads("waited")), (3, 18));
        assert_eq!(fleet.metric("backfills_total{tier=\"redis\"}"), 3);
        assert_eq!(fleet.metric("backfill_seconds_count"), 3);
        assert_eq!(fleet.clients()[0].call("KEYS *").items().len(), 3);
    }
}

#[test]
fn waiters_send_redis_nothing_and_wake_for_a_value_from_anyone() {
    let fleet = Fleet::single(LEASE);
    let [mut holder, _] = fleet.clients();
    assert_eq!(holder.call("GET p:1"), "(nil)");
    let (waiters, redis) = (waiters(&fleet, "GET p:1"), fleet.owner("p:1"));
    eventually("Redis is left alone for half a second", || {
        let before = redis.all_calls();
        sleep_ms(500);
        redis.all_calls() == before
    });
    redis.run("SET p:1 direct");
    waiters.into_iter().for_each(|mut waiter| assert_eq!(waiter.read(), "direct"));
}

#[test]
fn a_value_on_a_leased_key_hits_and_its_absence_never_does() {
    let fleet = Fleet::single(LEASE);
    let (sidecar, [mut client, _]) = (&fleet.sidecars[0], fleet.clients());
    for read in ["GET p:1", "MGET p:1"].repeat(20) {
        assert_eq!(sidecar.hit(&mut client, read), None);
    }
    client.run("SET p:2 v");
    assert_eq!(sidecar.warm(&mut client, "GET p:2"), "v");
    let before = fleet.owner("p:2").calls("eval");
    assert_eq!(sidecar.hit(&mut client, "GET p:2").unwrap(), "v");
    assert_eq!(fleet.owner("p:2").calls("eval"), before);
}

#[test]
fn when_the_holder_disconnects_one_waiter_takes_over() {
    for fleet in Fleet::both(LEASE) {
        let [mut holder, _] = fleet.clients();
        assert_eq!(holder.call("GET p:1"), "(nil)");
        let mut waiters = waiters(&fleet, "GET p:1");
        drop(holder);
        let mut heir = None;
        eventually("a waiter gets the nil", || {
            heir = waiters.iter_mut().position(|waiter| waiter.read_within(GRACE).is_some_and(|nil| nil == "(nil)"));
            heir.is_some()
        });
        waiters.remove(heir.unwrap()).run("SET p:1 row");
        waiters.into_iter().for_each(|mut waiter| assert_eq!(waiter.read(), "row"));
    }
}

#[test]
fn callers_who_connect_for_one_request_do_not_queue_for_a_key_that_never_exists() {
    for fleet in Fleet::both(LEASE) {
        for _ in 0..2 {
            assert_eq!(fleet.sidecars[0].client().call("GET p:1"), "(nil)");
        }
        let mut callers = fleet.clients();
        callers.iter_mut().for_each(|caller| assert_eq!(caller.call("GET p:1"), "(nil)"));
        assert_eq!((fleet.lease_reads("granted"), fleet.lease_reads("lapsed")), (2, 2));
        // Once it has been stored, it is guarded like any other key.
        callers[0].run("SET p:1 row");
        fleet.direct("DEL p:1");
        assert_eq!(fleet.sidecars[0].client().call("GET p:1"), "(nil)");
        assert_eq!(callers[1].call("GET p:1"), "(nil)");
        assert_eq!(fleet.lease_reads("granted"), 4);
    }
}

#[test]
fn a_key_that_nobody_stores_makes_readers_wait_for_one_lease_only() {
    let mut fleet = Fleet::single("lease = '1500ms'");
    let [mut holder, mut other] = fleet.clients();
    assert_eq!(holder.call("GET p:1"), "(nil)");
    other.send("GET p:1");
    other.assert_silent();
    // Its sidecar is killed, so nothing gives the lease up.
    drop(fleet.sidecars.remove(0));
    assert_eq!(other.read(), "(nil)");
    for _ in 0..20 {
        assert_eq!(fleet.sidecars[0].client().call("GET p:1"), "(nil)");
    }
    assert_eq!(fleet.lease_reads("lapsed"), 21);
    other.run("SET p:1 row");
    assert_eq!(fleet.direct("GET p:1"), "row");
}

#[test]
fn a_connection_that_holds_a_lease_never_waits_and_waits_again_once_it_has_stored() {
    let fleet = Fleet::single(LEASE);
    let [mut first, mut second] = fleet.clients();
    assert_eq!(first.call("GET p:1"), "(nil)");
    assert_eq!(second.call("GET p:2"), "(nil)");
    assert_eq!(first.call("GET p:1"), "(nil)");
    assert_eq!(first.call("GET p:2"), "(nil)");
    assert_eq!(second.call("MGET p:1 p:2"), "[(nil) (nil)]");
    first.run("SET p:1 a");
    first.send("GET p:2");
    first.assert_silent();
    second.run("SET p:2 b");
    assert_eq!(first.read(), "b");
}

#[test]
fn mget_waits_for_all_of_its_missing_keys_in_either_protocol() {
    for fleet in Fleet::both(LEASE) {
        let [mut holder, waiter] = fleet.clients();
        let mut waiter = waiter.speaking(3);
        holder.run("SET p:3 c; RPUSH p:list x");
        assert_eq!(holder.call("MGET p:1 p:2 p:3"), "[(nil) (nil) c]");
        waiter.send("MGET p:1 other p:2 p:3 p:list");
        waiter.assert_silent();
        holder.run("MSET p:1 a p:2 b");
        assert_eq!(waiter.read().raw(), b"*5\r\n$1\r\na\r\n_\r\n$1\r\nb\r\n$1\r\nc\r\n_\r\n");
        assert!(waiter.call("GET p:list").is_error("WRONGTYPE"));
        assert_eq!(waiter.call("GET p:4").raw(), b"_\r\n");
    }
}

#[test]
fn a_pipeline_gets_its_earlier_replies_while_it_waits_and_the_later_ones_in_order() {
    let fleet = Fleet::single(LEASE);
    let [mut holder, mut waiter] = fleet.clients();
    holder.run("SET p:0 zero; SET p:2 old; GET p:1");
    waiter.send_all(["INCR n", "GET p:0", "GET p:1", "GET p:2", "INCR n"]);
    assert_eq!(waiter.read(), "1");
    assert_eq!(waiter.read(), "zero");
    waiter.assert_silent();
    holder.run("SET p:2 new; SET p:1 one");
    assert_eq!(waiter.read_many(3), ["one", "new", "2"]);
}

#[test]
fn long_pipelines_of_misses_backfills_and_deletes_are_answered_whole() {
    for fleet in Fleet::both(LEASE) {
        let [mut client, _] = fleet.clients();
        for (command, rest, expected) in
            [("GET", "", "(nil)"), ("SET", "v", "OK"), ("GET", "", "v"), ("DEL", "p:x", "1"), ("EXISTS", "", "0")]
        {
            let replies = client.pipeline((0..600).map(|n| format!("{command} p:{n} {rest}")));
            assert!(replies.iter().all(|reply| *reply == expected), "{command}: {replies:?}");
        }
        assert_eq!(client.call("DBSIZE"), "0");
    }
}

#[test]
fn leases_are_apart_by_database() {
    let fleet = Fleet::single(LEASE);
    let (mut first, mut second) = (fleet.sidecars[0].client(), fleet.sidecars[0].client());
    second.run("SELECT 1");
    assert_eq!(first.call("GET p:1"), "(nil)");
    assert_eq!(second.call("GET p:1"), "(nil)");
    second.run("DEL p:1");
    first.run("SET p:1 row");
    assert_eq!(fleet.direct("GET p:1"), "row");
}

#[test]
fn a_user_who_may_not_take_leases_works_unguarded() {
    let fleet = Fleet::single(LEASE);
    fleet.owner("").run("ACL SETUSER narrow on >pw ~p:* +@all");
    let [mut client, _] = fleet.clients();
    client.run("AUTH narrow pw");
    let replies = client.pipeline(["GET p:1", "SET p:1 v", "GET p:1", "DEL p:1"]);
    assert_eq!(replies, ["(nil)", "OK", "v", "1"]);
    assert_eq!(fleet.lease_reads("forbidden"), 1);
}
