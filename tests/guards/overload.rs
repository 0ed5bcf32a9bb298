//! `miss_rate` and `allow`.

use std::time::{Duration, Instant};

use crate::fleet::{Fleet, LEASE};
use crate::support::assert_error;

#[test]
fn nils_beyond_the_rate_are_delayed_and_values_are_not_counted() {
    for fleet in Fleet::both("miss_rate = 20\nmiss_wait = '1m'") {
        let ([mut client, _], start) = (fleet.clients(), Instant::now());
        assert_eq!(client.pipeline(["GET p:none"; 23]), ["(nil)"; 23]);
        assert!(start.elapsed() >= Duration::from_secs(1));
        let delayed = fleet.metric("delayed_misses_total");
        client.run("SET p:1 v");
        assert_eq!(client.pipeline(["GET p:1"; 100]), ["v"; 100]);
        assert!(delayed > 0 && fleet.metric("delayed_misses_total") == delayed);
    }
}

#[test]
fn a_nil_that_would_wait_too_long_is_turned_away_with_the_fallback() {
    let fleet = Fleet::single("miss_rate = 1\nmiss_wait = '0s'\nfallback = 'none'");
    let [mut client, _] = fleet.clients();
    assert_eq!(client.call("MGET p:1 p:2 other"), "[(nil) none (nil)]");
}

#[test]
fn a_read_that_is_turned_away_gets_a_named_error_and_leaves_no_lease_behind() {
    let fleet = Fleet::single(&format!("{LEASE}\nmiss_rate = 1\nmiss_wait = '0s'"));
    let [mut first, mut second] = fleet.clients();
    assert_error(first.call("MGET p:1 p:2"), "TURNEDAWAY nearcache: the key is missing");
    assert_eq!(second.call("GET p:1"), "(nil)");
    assert_eq!(fleet.metric("turned_away_total{cause=\"miss_rate\"}"), 1);
}

#[test]
fn a_malformed_key_is_turned_away_without_asking_redis() {
    let fleet = Fleet::single("allow = 'p:[0-9]+|p:all'");
    let ([mut client, _], redis) = (fleet.clients(), fleet.owner(""));
    client.run("SET p:12 v");
    for read in ["GET p:12x", "GET p:-1", "GET p:allx", "MGET p:12 p:x", "HGETALL p:x", "EXISTS p:12 p:x"] {
        assert_error(client.call(read), "TURNEDAWAY nearcache: the key does not fit");
    }
    assert_error(client.call([&b"GET"[..], b"p:1\xff"]), "TURNEDAWAY");
    assert_error(client.call(["GET", "p:1\n"]), "TURNEDAWAY");
    assert_eq!(redis.calls("hgetall") + redis.calls("exists"), 0);
    assert_eq!(fleet.sidecars[0].warm(&mut client, "GET p:12"), "v");
    assert_eq!(client.call("MGET p:all other"), "[(nil) (nil)]");
    assert_eq!(fleet.metric("turned_away_total{cause=\"allow\"}"), 8);
}

#[test]
fn a_malformed_key_gets_the_fallback_where_there_is_one() {
    for fleet in Fleet::both("allow = 'p:[0-9]+'\nfallback = ''") {
        let [mut client, _] = fleet.clients();
        client.run("SET p:1 v");
        assert_eq!(client.call("MGET p:x p:1 p:2").raw(), b"*3\r\n$0\r\n\r\n$1\r\nv\r\n$-1\r\n");
    }
}
