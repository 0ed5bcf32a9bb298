//! Which reads the local tier answers, and which always reach Redis.
//! Harmless: with nothing worth caching, the proxy adds little load and stores nothing in Redis.

use crate::rig::Rig;
use crate::support::{NO_TIMERS, Proxy, Redis, assert_error, await_reply};

const DATA: &str = "SET s hello; HSET h a 1 b 2 ab 3; RPUSH l 1 2; SADD t 1 2; ZADD z 1.5 a 2 b";

#[test]
fn repeated_reads_of_every_type_stop_reaching_redis() {
    let reads = "GET s; GET none; STRLEN s; GETRANGE s 1 3; EXISTS s; TYPE s; GETBIT s 1; BITCOUNT s; HGET h a; \
        HMGET h a none; HGETALL h; HGETALL none; HLEN h; LRANGE l 0 -1; LLEN l; LINDEX l 0; SMEMBERS t; SCARD t; \
        SISMEMBER t 1; ZRANGE z 0 -1 WITHSCORES; ZSCORE z a; ZRANK z b; ZCARD z; ZRANGEBYSCORE z 0 9";
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run(DATA);
    for protocol in [2, 3] {
        let (mut client, mut direct) = (rig.client().speaking(protocol), rig.redis.client().speaking(protocol));
        for read in reads.split("; ") {
            assert_eq!(rig.proxy.warm(&mut client, read), direct.call(read), "{read}");
            assert_eq!(rig.reaching_redis(&mut client, read, 5), 0, "{read}");
        }
    }
}

#[test]
fn a_read_hits_from_its_third_time() {
    let rig = Rig::start("");
    let mut client = rig.client();
    assert_eq!([(); 4].map(|()| rig.proxy.hit(&mut client, "GET k").is_some()), [false, false, true, true]);
}

#[test]
fn clients_share_entries() {
    let rig = Rig::start(NO_TIMERS);
    rig.reader_of("k");
    for _ in 0..4 {
        assert_eq!(rig.proxy.hit(&mut rig.client(), "GET k").expect("a hit"), "old");
    }
}

#[test]
fn arguments_and_protocol_tell_entries_apart() {
    let rig = Rig::start("");
    rig.redis.run(DATA);
    let mut client = rig.client();
    assert_eq!(rig.proxy.warm(&mut client, "HMGET h a b"), "[1 2]");
    assert!(rig.proxy.warm(&mut client, "HGETALL h").raw().starts_with(b"*6\r\n"));
    assert_eq!(client.call("HMGET h ab"), "[3]");
    assert_eq!(client.call(["HMGET", "h", "a b"]), "[(nil)]");
    assert!(rig.client().speaking(3).call("HGETALL h").raw().starts_with(b"%3\r\n"));
}

#[test]
fn one_invalidation_drops_every_read_of_the_key() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("HSET h f old");
    let mut client = rig.client();
    for read in ["HGET h f", "HGETALL h", "HLEN h"] {
        rig.proxy.warm(&mut client, read);
    }
    rig.redis.run("HSET h f new g 1");
    await_reply(&mut client, "HGET h f", "new");
    assert_eq!(client.pipeline(["HGETALL h", "HLEN h"]), ["[f new g 1]", "2"]);
}

#[test]
fn a_read_of_several_keys_follows_each_of_them() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SADD a 1 2; SADD b 2");
    let mut client = rig.client();
    for _ in 0..5 {
        assert_eq!(client.pipeline(["SINTER a b", "EXISTS a c"]), ["[2]", "1"]);
    }
    client.run("SADD b 1; SET c v");
    assert_eq!(client.pipeline(["SINTER a b", "EXISTS a c"]), ["[1 2]", "2"]);
}

#[test]
fn a_write_never_fills_the_cache() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    client.run("SET k 2");
    rig.redis.run("SET k 3");
    await_reply(&mut client, "GET k", "3");
}

#[test]
fn reads_that_can_change_without_an_invalidation_always_reach_redis() {
    let rig = Rig::start("");
    rig.redis.run(DATA);
    rig.redis.run("XADD x 1-0 f 1; XGROUP CREATE x g 0");
    let mut client = rig.reader_of("k");
    let commands = "SORT_RO l BY w_*; KEYS u:*; PTTL k; TTL k; SRANDMEMBER t; GETEX k; HRANDFIELD h; ZRANDMEMBER z; \
        TOUCH k; SCAN 0; RANDOMKEY; DBSIZE; TIME; XPENDING x g; EVAL_RO return(1) 1 k";
    for command in commands.split("; ") {
        assert_eq!(rig.reaching_redis(&mut client, command, 8), 8, "{command}");
    }
}

#[test]
fn errors_are_never_cached() {
    let rig = Rig::start("");
    rig.redis.run("HSET k f 1");
    let mut client = rig.client();
    for _ in 0..8 {
        assert_error(client.call("GET k"), "WRONGTYPE");
    }
    assert_eq!(rig.redis.calls("get"), 8);
}

#[test]
fn a_value_above_max_value_is_forwarded_every_time() {
    let rig = Rig::start("[cache]\nmax_value = '1KiB'");
    rig.redis.run("SETRANGE big 2000 x");
    let mut client = rig.reader_of("small");
    assert_eq!(rig.reaching_redis(&mut client, "GET big", 8), 8);
}

/// Redis's commands per client command, over the second half of a workload.
fn load_on_redis(commands_for: impl Fn(usize) -> Vec<String>) -> f64 {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, "");
    let mut client = proxy.client();
    let mut run = |rounds: std::ops::Range<usize>| {
        let (before, mut sent) = (redis.all_calls(), 0);
        for round in rounds {
            // One pipeline per form, so that repeats of a read can't be coalesced.
            for form in commands_for(round) {
                sent += client.pipeline((0..200).map(|key| form.replace('#', &key.to_string()))).len();
            }
        }
        (redis.all_calls() - before) as f64 / sent as f64
    };
    run(0..40);
    run(40..80)
}

#[test]
fn keys_read_once_add_at_most_a_tenth_to_the_load() {
    let load = load_on_redis(|round| vec![format!("GET {round}:#")]);
    assert!(load <= 1.1, "{load} commands per read");
}

#[test]
fn keys_dropped_just_after_their_fill_add_at_most_a_tenth_to_the_load() {
    let load = load_on_redis(|round| vec![format!("GET {round}:#"); 2]);
    assert!(load <= 1.1, "{load} commands per read");
}

#[test]
fn keys_that_change_between_reads_add_at_most_a_tenth_to_the_load() {
    let load = load_on_redis(|round| vec![format!("SET k# {round}"), "GET k#".into()]);
    assert!(load <= 1.1, "{load} commands per command");
}

#[test]
fn the_proxy_stores_nothing_in_redis() {
    let rig = Rig::start("");
    let mut client = rig.reader_of("k");
    rig.proxy.warm(&mut client, "MGET k none");
    client.run("SET k new; EVAL return(1) 0");
    assert_eq!(rig.redis.call("KEYS *"), "[k]");
    assert_eq!(rig.redis.info("rdb_changes_since_last_save"), "2");
}
