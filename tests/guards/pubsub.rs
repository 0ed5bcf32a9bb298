//! `coherence = "pubsub"`, on servers that forbid key tracking.

use crate::fleet::{Fleet, Upstream};
use crate::support::{Client, NO_TIMERS, Proxy, Redis, Relay, await_reply, eventually};

const PUBSUB: &str = "[cache]\ncoherence = 'pubsub'\n";

fn settings() -> String {
    format!("{NO_TIMERS}coherence = 'pubsub'\n")
}

fn without_tracking() -> Redis {
    let redis = Redis::start();
    redis.run("ACL SETUSER default -client");
    redis
}

/// Waits for the subscription, and for any announcement that is still on its way.
#[track_caller]
fn warm(proxy: &Proxy, reader: &mut Client, value: &str) {
    eventually("the sidecar caches", || proxy.metric("caching_enabled") == 1);
    eventually("the value hits", || proxy.hit(reader, "GET k").is_some_and(|hit| hit == value));
}

#[test]
fn every_way_of_writing_through_one_sidecar_reaches_the_other() {
    let fleets = Fleet::both_with(settings()).skip(1);
    for fleet in fleets.chain([Fleet::over(Upstream::Single(without_tracking()), &settings())]) {
        let [mut writer, mut reader] = fleet.clients();
        writer.run("SET k 0");
        let mut known = "0";
        for (write, value) in [
            ("INCR k", "1"),
            ("MSET other v k 2", "2"),
            ("MULTI; SET k 3; EXEC", "3"),
            ("WATCH k; MULTI; SET k 4; EXEC", "4"),
            ("EVAL return(redis.call('INCR',KEYS[1])) 1 k", "5"),
            ("FLUSHALL", "(nil)"),
        ] {
            warm(&fleet.sidecars[1], &mut reader, std::mem::replace(&mut known, value));
            writer.pipeline(write.split(';'));
            await_reply(&mut reader, "GET k", value);
        }
        assert_eq!(fleet.owner("k").calls("client|tracking") + fleet.owner("k").calls("client|caching"), 0);
    }
}

#[test]
fn an_unannounced_write_is_missed_until_an_application_publishes_its_key() {
    let redis = without_tracking();
    let proxy = Proxy::start(&redis.port, &format!("{}channel = 'changes'", settings()));
    let mut reader = proxy.client();
    redis.run("SET k old");
    warm(&proxy, &mut reader, "old");
    redis.run("SET k new");
    assert_eq!(reader.call("GET k"), "old");
    redis.run("PUBLISH changes k");
    await_reply(&mut reader, "GET k", "new");
}

#[test]
fn by_default_an_unannounced_write_shows_within_seconds() {
    let redis = without_tracking();
    let proxy = Proxy::start(&redis.port, PUBSUB);
    let mut reader = proxy.client();
    redis.run("SET k old");
    warm(&proxy, &mut reader, "old");
    redis.run("SET k new");
    await_reply(&mut reader, "GET k", "new");
}

#[test]
fn a_lost_subscription_flushes_and_nothing_is_cached_until_it_is_back() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, &settings());
    let mut reader = proxy.client();
    redis.run("SET k old");
    warm(&proxy, &mut reader, "old");
    redis.run("SET k new; ACL SETUSER default -subscribe; CLIENT KILL TYPE pubsub");
    await_reply(&mut reader, "GET k", "new");
    assert!((0..20).all(|_| proxy.hit(&mut reader, "GET k").is_none()));
    assert_eq!(proxy.metric("caching_off{reason=\"not_subscribed\"}"), 1);
    redis.run("ACL SETUSER default +subscribe");
    warm(&proxy, &mut reader, "new");
}

#[test]
fn a_silent_subscription_counts_as_lost() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.port);
    let proxy = Proxy::start(&relay.port, &format!("{PUBSUB}max_age = '10m'"));
    let mut reader = proxy.client();
    redis.run("SET k old");
    warm(&proxy, &mut reader, "old");
    relay.hold_containing("message");
    redis.run("SET k new; PUBLISH nearcache:invalidate k");
    await_reply(&mut reader, "GET k", "new");
}

#[test]
fn it_is_never_chosen_by_itself() {
    let redis = without_tracking();
    let proxy = Proxy::start(&redis.port, "");
    let mut client = proxy.client();
    client.run("SET k v");
    assert!((0..20).all(|_| proxy.hit(&mut client, "GET k").is_none()));
    assert_eq!(redis.calls("subscribe") + redis.calls("publish"), 0);
}

#[test]
fn leases_work_without_tracking() {
    let settings = format!("{}[[rule]]\nmatch = 'k'\nlease = '10m'", settings());
    let fleet = Fleet::over(Upstream::Single(without_tracking()), &settings);
    let [mut holder, mut waiter] = fleet.clients();
    assert_eq!(holder.call("GET k"), "(nil)");
    waiter.send("GET k");
    waiter.assert_silent();
    holder.run("SET k row");
    assert_eq!(waiter.read(), "row");
}
