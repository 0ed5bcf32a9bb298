//! Connections on which Redis speaks unasked: subscribers, monitors, and clients that track keys or mute replies.

use crate::rig::{Rig, Twins};
use crate::support::{NO_TIMERS, Redis, await_reply};

#[test]
fn subscriptions_and_messages_of_every_kind_match_redis() {
    let twins = Twins::start();
    for protocol in [2, 3] {
        let (mut subscriber, mut publisher) = (twins.pair(protocol), twins.pair(protocol));
        subscriber.send("SUBSCRIBE a b; PSUBSCRIBE a*; SSUBSCRIBE s");
        subscriber.expect(4);
        publisher.step("PUBLISH a 1; PUBLISH b 2; SPUBLISH s 3; PUBLISH none 4; PUBSUB NUMSUB a; PUBSUB NUMPAT");
        subscriber.expect(4);
        subscriber.step("PING; PING x; GET k; SELECT 0; SUBSCRIBE; SUBSCRIBE a; UNSUBSCRIBE none");
        subscriber.step("UNSUBSCRIBE a; UNSUBSCRIBE; PUNSUBSCRIBE; GET k; SUNSUBSCRIBE; GET k; PING; UNSUBSCRIBE");
    }
}

#[test]
fn a_pipeline_may_enter_and_leave_subscribed_mode() {
    let twins = Twins::start();
    for protocol in [2, 3] {
        let mut pair = twins.pair(protocol);
        pair.send("INCR n; SUBSCRIBE a b; GET n; UNSUBSCRIBE a b; INCR n; GET n; SUBSCRIBE c; UNSUBSCRIBE; GET n");
        pair.expect(11);
        pair.step("GET n");
    }
}

#[test]
fn a_resp3_subscriber_runs_commands_and_sees_its_own_writes() {
    let twins = Twins::prepared("SET k old");
    let (mut subscriber, mut reader) = (twins.pair(3), twins.pair(2));
    twins.proxy.warm(&mut reader.proxied, "GET k");
    subscriber.step("SUBSCRIBE c; GET k; SET k new; GET k");
    reader.step("GET k");
    subscriber.step("MULTI; INCR n; EXEC; GET n");
}

#[test]
fn a_subscribers_own_message_has_the_place_among_its_replies_that_redis_gives_it() {
    let twins = Twins::start();
    let mut pair = twins.pair(3);
    pair.step("SUBSCRIBE c");
    for _ in 0..20 {
        pair.send("PUBLISH c one; EVAL return(redis.call('PUBLISH','c','two')) 0; PING");
        pair.expect(5);
    }
}

#[test]
fn a_message_that_looks_like_a_reply_is_only_a_message() {
    let twins = Twins::start();
    let mut pair = twins.pair(2);
    pair.step("RPUSH l unsubscribe c 0; LRANGE l 0 -1; SUBSCRIBE unsubscribe");
    twins.run("PUBLISH unsubscribe 0");
    pair.expect(1);
    pair.step("GET k; UNSUBSCRIBE; RPUSH message c m; WATCH k; LRANGE message 0 -1; LRANGE l 0 -1; UNWATCH");
}

#[test]
fn a_refused_subscription_leaves_an_ordinary_client() {
    Twins::prepared("ACL SETUSER default resetchannels &a").pair(2).step("SUBSCRIBE a b; GET k; PING; SET k v");
}

#[test]
fn a_former_subscriber_hits_again_and_leaves_no_subscription() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    client.run("SUBSCRIBE c; UNSUBSCRIBE");
    assert_eq!(rig.reaching_redis(&mut client, "GET k", 5), 0);
    rig.client().run("SUBSCRIBE c");
    await_reply(&mut client, "PUBSUB NUMSUB c", "[c 0]");
}

#[test]
fn a_burst_of_messages_arrives_whole_and_in_order() {
    let rig = Rig::start("");
    let mut subscriber = rig.client();
    subscriber.run("SUBSCRIBE c");
    rig.client().pipeline((0..5000).map(|number| format!("PUBLISH c {number}")));
    assert!(subscriber.read_many(5000).iter().map(|message| message.items()[2].int()).eq(0..5000));
}

#[test]
fn keyspace_events_arrive() {
    let rig = Rig::start("");
    let (mut subscriber, mut client) = (rig.client(), rig.client());
    client.run("CONFIG SET notify-keyspace-events Egx");
    subscriber.run("SUBSCRIBE __keyevent@0__:expired");
    client.run("SET k v PX 5");
    assert_eq!(subscriber.read(), "[message __keyevent@0__:expired k]");
}

#[test]
fn a_subscriber_or_blocked_client_is_closed_when_redis_restarts() {
    let Rig { proxy, relay: _relay, redis } = Rig::start("");
    let mut clients = [proxy.client(), proxy.client().speaking(3), proxy.client()];
    clients[0].run("SUBSCRIBE c");
    clients[1].run("PSUBSCRIBE *");
    clients[2].send("BLPOP q 0");
    redis.await_blocked(1);
    let _redis = Redis::start_on(redis.stop(), "");
    for mut client in clients {
        assert_eq!(client.read_to_close(), "");
    }
}

#[test]
fn a_monitor_sees_commands_until_it_resets() {
    let rig = Rig::start("");
    let mut monitor = rig.client();
    assert_eq!(monitor.call("MONITOR"), "OK");
    assert_eq!(rig.client().call("SET k watched"), "OK");
    while !monitor.read().text().ends_with(r#""SET" "k" "watched""#) {}
    monitor.send("RESET");
    while monitor.read() != "RESET" {}
    assert_eq!(monitor.call("GET k"), "watched");
}

#[test]
fn client_reply_mutes_only_its_own_client() {
    let twins = Twins::prepared("SET k old");
    let (mut muted, mut other) = (twins.pair(2), twins.pair(2));
    twins.proxy.warm(&mut muted.proxied, "GET k");
    muted.send("CLIENT REPLY SKIP; GET k; INCR n; CLIENT REPLY OFF; GET k; SET k new; INCR n");
    muted.expect(1);
    other.step("INCR other; GET other");
    muted.step("CLIENT REPLY ON; GET k; GET n; CLIENT REPLY NOSUCH; PING");
    other.step("GET k");
}

#[test]
fn a_client_that_tracks_keys_is_told_of_changes_even_to_warm_ones() {
    let twins = Twins::prepared("SET k old");
    for (mode, read) in [("", "GET k"), ("OPTIN", "CLIENT CACHING YES; GET k"), ("BCAST PREFIX k", "PING")] {
        let (mut tracker, mut other) = (twins.pair(3), twins.pair(3));
        twins.proxy.warm(&mut other.proxied, "GET k");
        tracker.step(&format!("CLIENT TRACKING ON {mode}; {read}; CLIENT TRACKINGINFO"));
        other.step("CLIENT TRACKINGINFO; APPEND k x; GET k");
        tracker.expect(1);
        tracker.step("CLIENT TRACKING OFF; GET k");
    }
}

#[test]
fn tracking_redirected_to_another_client_reaches_it_or_is_refused() {
    let rig = Rig::start("");
    let (mut listener, mut tracker) = (rig.client(), rig.client());
    let id = listener.call("CLIENT ID");
    listener.run("SUBSCRIBE __redis__:invalidate");
    let reply = tracker.call(format!("CLIENT TRACKING ON REDIRECT {id}"));
    if !reply.is_error("ERR") {
        tracker.run("GET k");
        rig.redis.run("SET k new");
        assert_eq!(listener.read(), "[message __redis__:invalidate [k]]");
    }
}
