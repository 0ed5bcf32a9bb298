//! `double_delete` and `NEARCACHE INVALIDATE`.

use rustix::process::Signal;

use crate::fleet::{Fleet, LEASE, config};
use crate::support::{Proxy, Redis, assert_error, eventually, sleep_ms};

const DONE: &str = "double_deletes_total{outcome=\"done\"}";

#[test]
fn a_del_is_repeated_once_for_the_keys_of_the_rule_unless_its_transaction_never_ran() {
    for fleet in Fleet::both("double_delete = '1500ms'") {
        let [mut client, _] = fleet.clients();
        client.run("MULTI; DEL p:kept; DISCARD; DEL p:1 other; MULTI; UNLINK p:2; EXEC");
        client.pipeline(["MULTI", "DEL p:3", "EXEC"]);
        client.run("MSET p:1 old p:2 old p:3 old p:kept v other v");
        eventually("the deletes are repeated", || fleet.metric(DONE) == 3);
        assert_eq!(client.call("MGET p:1 p:2 p:3 p:kept other"), "[(nil) (nil) (nil) v v]");
        client.run("SET p:1 new");
        sleep_ms(1700);
        assert_eq!((fleet.direct("GET p:1").text().as_str(), fleet.metric(DONE)), ("new", 3));
    }
}

#[test]
fn a_second_delete_is_retried_in_its_own_database_until_redis_is_back() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, &config("double_delete = '500ms'"));
    proxy.client().run("SELECT 2; DEL p:1");
    redis.run("SELECT 2; SET p:1 old; CONFIG SET requirepass pw; AUTH pw; CLIENT KILL TYPE normal");
    eventually("it is retried", || proxy.metric("double_deletes_total{outcome=\"retried\"}") > 0);
    redis.run("ACL SETUSER default nopass");
    eventually("the key is gone", || redis.call("EXISTS p:1") == "0");
}

#[test]
fn a_second_delete_runs_before_a_clean_exit_even_if_its_delay_is_longer_than_the_grace() {
    let redis = Redis::start();
    let mut proxy = Proxy::start(&redis.port, &config("double_delete = '10m'\n[shutdown]\ngrace = '3s'"));
    proxy.client().run("DEL p:1; SET p:1 old");
    proxy.process.signal(Signal::TERM);
    assert!(proxy.await_exit().success());
    assert_eq!(redis.call("EXISTS p:1"), "0");
}

#[test]
fn invalidate_deletes_the_matching_keys_of_every_shard_and_counts_them() {
    for fleet in Fleet::both("") {
        let [mut client, mut reader] = fleet.clients();
        client.pipeline((0..4000).map(|n| format!("MSET p:{n} v q:{n} v")));
        fleet.direct("SET nearcache:own v");
        assert_eq!(fleet.sidecars[1].warm(&mut reader, "GET p:1"), "v");
        assert_eq!(client.call("NEARCACHE INVALIDATE p:*"), "4000");
        eventually("the other sidecar has heard", || reader.call("GET p:1") == "(nil)");
        assert_eq!(client.call("NEARCACHE INVALIDATE p:*"), "0");
        assert_eq!(client.call("NEARCACHE INVALIDATE *"), "4000");
        assert_eq!(client.call("DBSIZE"), "1");
        assert_eq!(fleet.metric("invalidated_keys_total"), 8000);
    }
}

#[test]
fn invalidate_voids_the_leases_of_matching_keys_that_are_being_loaded() {
    for fleet in Fleet::both(LEASE) {
        let [mut reader, mut admin] = fleet.clients();
        reader.run("GET p:a1; GET p:b1");
        assert_eq!(admin.call("NEARCACHE INVALIDATE p:a*"), "0");
        reader.run("SET p:a1 old; SET p:b1 v");
        assert_eq!((fleet.direct("EXISTS p:a1").int(), fleet.direct("EXISTS p:b1").int()), (0, 1));
    }
}

#[test]
fn invalidate_has_only_the_callers_rights_and_database() {
    let fleet = Fleet::single("");
    let (redis, [mut client, mut elsewhere]) = (fleet.owner(""), fleet.clients());
    redis.run("MSET p:1 v q:1 v; ACL SETUSER narrow on >pw ~p:* +@all");
    elsewhere.run("SELECT 1");
    assert_eq!(elsewhere.call("NEARCACHE INVALIDATE *"), "0");
    client.run("AUTH narrow pw");
    assert_error(client.call("NEARCACHE INVALIDATE q:*"), "NOPERM");
    assert_eq!(client.call("NEARCACHE INVALIDATE p:*"), "1");
    assert_eq!(redis.call("KEYS *"), "[q:1]");
}

#[test]
fn a_version_in_the_prefix_is_a_hit_and_raising_it_moves_every_sidecar_to_new_keys() {
    for fleet in Fleet::both("") {
        let [mut admin, mut reader] = fleet.clients();
        admin.run("SET p:version 1; SET p:1:shoe old");
        assert_eq!(fleet.sidecars[1].warm(&mut reader, "GET p:version"), "1");
        assert_eq!(fleet.sidecars[1].warm(&mut reader, "GET p:1:shoe"), "old");
        admin.run("INCR p:version");
        eventually("the reader misses", || {
            let version = reader.call("GET p:version");
            reader.call(format!("GET p:{version}:shoe")) == "(nil)"
        });
        assert_eq!(fleet.sidecars[1].warm(&mut reader, "GET p:version"), "2");
    }
}
