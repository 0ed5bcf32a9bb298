//! MGET shares entries with GET and fetches only the keys that it lacks,
//! yet its reply is always one moment of Redis's history.

use crate::rig::Rig;
use crate::support::{Client, NO_TIMERS, Proxy, Redis, assert_error, await_reply};

/// Entries are shared only once the proxy has learned that the user may run both commands.
fn sharing_rig() -> Rig {
    let rig = Rig::start(NO_TIMERS);
    rig.proxy.warm(&mut rig.client(), "MGET primer");
    rig
}

#[test]
fn mget_is_served_from_what_get_cached() {
    let rig = sharing_rig();
    let (mut client, _) = (rig.reader_of("a"), rig.reader_of("b"));
    rig.proxy.warm(&mut client, "GET none");
    rig.relay.hold_all();
    assert_eq!(client.call("MGET b none a b"), "[old (nil) old old]");
}

#[test]
fn get_is_served_from_what_mget_cached() {
    let rig = sharing_rig();
    rig.redis.run("MSET a 1 b 2");
    let mut client = rig.client();
    rig.proxy.warm(&mut client, "MGET a b");
    rig.relay.hold_all();
    assert_eq!(client.pipeline(["GET b", "GET a", "MGET b a"]), ["2", "1", "[2 1]"]);
}

#[test]
fn mget_fetches_only_the_keys_that_it_lacks() {
    let rig = sharing_rig();
    let mut client = rig.reader_of("warm-key");
    rig.redis.run("SET cold-key v");
    rig.relay.take_requests();
    assert_eq!(client.call("MGET cold-key warm-key none"), "[v old (nil)]");
    let requests = rig.relay.take_requests();
    assert!(requests.contains("cold-key") && !requests.contains("warm-key"), "{requests:?}");
}

#[test]
fn a_key_of_another_type_is_nil_to_mget_and_an_error_to_get() {
    let rig = sharing_rig();
    rig.redis.run("HSET h f 1");
    let mut client = rig.reader_of("k");
    for _ in 0..6 {
        assert_eq!(client.call("MGET k h"), "[old (nil)]");
    }
    for _ in 0..4 {
        assert_error(client.call("GET h"), "WRONGTYPE");
        assert_eq!(client.call("MGET h k"), "[(nil) old]");
    }
    rig.redis.run("SET h v");
    await_reply(&mut client, "MGET k h", "[old v]");
}

#[test]
fn a_partial_fetch_does_not_mix_values_from_before_and_after_an_mset() {
    let rig = Rig::at_level("bounded");
    let mut client = rig.reader_of("a");
    rig.relay.hold_invalidations();
    rig.redis.run("MSET a new b new");
    assert_eq!(rig.call_or_release(&mut client, "MGET a b"), "[new new]");
}

#[test]
fn the_invalidations_of_one_mset_arriving_apart_do_not_show_half_of_it() {
    let rig = Rig::at_level("bounded");
    let (mut client, _) = (rig.reader_of("a"), rig.reader_of("b"));
    let mut invalidations = 0;
    rig.relay.hold(move |piece| {
        invalidations += usize::from(piece.starts_with(b">"));
        invalidations == 2
    });
    rig.redis.run("MSET a new b new");
    rig.relay.await_held();
    let reply = rig.call_or_release(&mut client, "MGET a b");
    assert!(reply == "[old old]" || reply == "[new new]", "{reply}");
}

#[test]
fn an_mget_is_not_fetched_again_behind_the_clients_later_write() {
    let rig = Rig::at_level("bounded");
    let mut client = rig.reader_of("a");
    rig.change_unannounced("a");
    client.send_all(["MGET a b", "MSET a later b later"]);
    let reply = rig.read_or_release(&mut client);
    assert!(reply == "[old (nil)]" || reply == "[new (nil)]", "{reply}");
}

#[test]
fn mget_never_shows_half_of_a_concurrent_mset_or_transaction() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, NO_TIMERS);
    redis.run("MSET a 0 b 0 c 0");
    proxy.warm(&mut proxy.client(), "MGET a b c");
    let race = |seed: u64, mut writer: Client| {
        let (mut rng, mut reader) = (fastrand::Rng::with_seed(seed), proxy.client());
        for round in 0..200 {
            let forms = ["MSET a # b # c #", "MULTI;SET c #;SET b #;SET a #;EXEC"];
            let write = forms[rng.usize(..2)].replace('#', &format!("{seed}:{round}"));
            let due = writer.send_all(write.split(';'));
            for _ in 0..rng.usize(2..12) {
                // Single reads leave some keys cached and others not.
                let read = ["MGET a b c", "MGET c a", "GET a", "GET b"][rng.usize(..4)];
                let values = reader.call(read).items();
                assert!(values.array_windows().all(|[a, b]| a == b), "`{read}` showed {values:?}");
            }
            writer.read_many(due);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| race(1, redis.client()));
        race(2, proxy.client());
    });
}
