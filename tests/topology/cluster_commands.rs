//! A Cluster appears as one server: commands are routed, split or sent to every shard, or else clearly refused.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::rig::{self, KEYS};
use crate::support::{Client, Pair, Redis, Reply, assert_error};

#[test]
fn a_random_history_across_slots_matches_a_single_server() {
    let forms = "GET #; GET #; SET # ?; INCR #; MGET # # #; MGET # # # # # # h; MGET #; MSET # ? # ? # ?; DEL # #; \
        UNLINK # # #; EXISTS # # # #; TOUCH # #; HSET h ? ?; HGETALL h; GET h; ZADD z ?.5 ?; ZRANGE z 0 -1 WITHSCORES; \
        COPY {a}1 {a}2 REPLACE; EVAL return(redis.call('INCR',KEYS[1])) 1 #; EVAL return(?) 0; DBSIZE; PING; ECHO ?; \
        MSET # ? #; MGET; DEL; GET # #; NOSUCH #; OBJECT ENCODING #; XREAD STREAMS x 0; LMPOP 1 l LEFT; SELECT 0";
    let forms: Vec<_> = forms.split("; ").collect();
    let keys = ["a", "b", "c", "d", "e", "f", "{a}1", "{a}2", "{}a", "{b}{a}", "a{b"];
    let ((proxy, _cluster), twin) = (rig::start(), Redis::start());
    let mut rng = Rng::with_seed(3);
    let mut pairs = [2, 3].map(|protocol| Pair::new(&proxy, &twin, protocol));
    for _ in 0..500 {
        let batch: Vec<_> = (0..rng.usize(1..8)).map(|_| forms[rng.usize(..forms.len())]).collect();
        let fill = |symbol| match symbol {
            '#' => keys[rng.usize(..keys.len())].to_owned(),
            '?' => rng.u8(1..6).to_string(),
            other => other.to_string(),
        };
        let batch: String = batch.join(";").chars().map(fill).collect();
        pairs[rng.usize(..2)].pipeline(&vec![batch; rng.usize(1..4)].join(";"));
    }
    assert!(proxy.metric("hits_total") > 100, "too little was cached to test the cache");
}

#[test]
fn what_cannot_be_done_on_a_cluster_gets_an_error_and_changes_nothing() {
    let (proxy, cluster) = rig::start();
    let mut client = proxy.client();
    client.run("SET a 1; RPUSH c x");
    // The slots of `a` and `d` differ, but share a node.
    let cross_slot = "RENAME a b; RENAME a d; MSETNX b 1 d 1; COPY a b; LMOVE c b LEFT LEFT; SUNIONSTORE a b d; \
        SINTER b d; BLPOP b c 0; XREAD STREAMS b d 0 0; EVAL return(redis.call('DEL',KEYS[1])) 2 a b";
    for command in cross_slot.split("; ") {
        let reply = client.call(command);
        assert!(reply.is_error("CROSSSLOT"), "`{command}` got {reply:?}");
    }
    for command in ["CLIENT TRACKING ON", "MONITOR", "CLIENT REPLY OFF", "SELECT 1", "SWAPDB 0 1", "MOVE a 1"] {
        let reply = client.call(command);
        assert!(reply.is_error(""), "`{command}` got {reply:?}");
    }
    assert_eq!(client.pipeline(["GET a", "LLEN c", "DBSIZE"]), ["1", "1", "2"]);
    assert_eq!(cluster.nodes[0].call("DBSIZE"), "0");
}

fn texts(reply: &Reply) -> BTreeSet<String> {
    reply.items().iter().map(Reply::text).collect()
}

fn scan(client: &mut Client, options: &str) -> BTreeSet<String> {
    let (mut cursor, mut found) = (0u64, BTreeSet::new());
    for _ in 0..1000 {
        let page = client.call(format!("SCAN {cursor} {options}")).items();
        found.extend(texts(&page[1]));
        // Client libraries parse the cursor as a 64-bit number.
        cursor = page[0].text().parse().unwrap();
        if cursor == 0 {
            return found;
        }
    }
    panic!("the scan never ended");
}

#[test]
fn scan_keys_dbsize_and_randomkey_cover_every_shard() {
    let (proxy, _cluster) = rig::start();
    let mut client = proxy.client();
    assert_eq!(client.pipeline(["RANDOMKEY", "KEYS *", "DBSIZE"]), ["(nil)", "[]", "0"]);
    for key in KEYS {
        client.run(&format!("FLUSHALL; SADD {key} 1"));
        assert!((0..10).all(|_| client.call("RANDOMKEY") == key), "the only key is {key}");
    }
    client.run("SADD b 1; SADD c 1");
    assert_eq!((0..200).map(|_| client.call("RANDOMKEY").text()).collect::<BTreeSet<_>>().len(), 3);

    let strings: BTreeSet<_> = (0..300).map(|number| format!("k{number}")).collect();
    client.pipeline(strings.iter().map(|key| format!("SET {key} v")));
    assert_eq!(client.call("DBSIZE"), "303");
    assert_eq!(texts(&client.call("KEYS k*")), strings);
    assert_eq!(scan(&mut client, "MATCH k* COUNT 17"), strings);
    assert_eq!(scan(&mut proxy.client().speaking(3), "TYPE set"), KEYS.map(String::from).into());
    for mistake in ["SCAN x", "SCAN", "SCAN 0 COUNT 0", "KEYS", "DBSIZE 1", "FLUSHDB NOW"] {
        assert_error(client.call(mistake), "ERR");
    }
}

#[test]
fn a_flush_empties_every_shard_and_the_cache() {
    let (proxy, cluster) = rig::start();
    for flush in ["FLUSHDB", "FLUSHALL ASYNC"] {
        let mut reader = rig::reader_of_every_shard(&proxy);
        assert_eq!(proxy.client().pipeline(["SELECT 0", flush]), ["OK", "OK"]);
        assert_eq!(reader.pipeline(KEYS.map(|key| ["GET", key])), ["(nil)"; 3]);
        assert!(cluster.nodes.iter().all(|node| node.call("DBSIZE") == "0"));
    }
}

#[test]
fn scripts_and_functions_are_loaded_and_flushed_on_every_shard() {
    let (proxy, cluster) = rig::start();
    let mut client = proxy.client();
    let sha = client.call("SCRIPT LOAD return(KEYS[1])").text();
    let library = "#!lua name=lib\nredis.register_function('name', function(keys) return keys[1] end)";
    assert_eq!(client.call(["FUNCTION", "LOAD", library]), "lib");
    for key in KEYS {
        assert_eq!(client.pipeline([format!("EVALSHA {sha} 1 {key}"), format!("FCALL name 1 {key}")]), [key, key]);
    }
    assert_eq!(client.call("FUNCTION LIST").items().len(), 1);
    assert_eq!(client.call(format!("SCRIPT EXISTS {sha} none")), "[1 0]");
    cluster.nodes[1].run("SCRIPT FLUSH");
    assert_eq!(client.call(format!("SCRIPT EXISTS {sha}")), "[0]", "one shard lacks the script");

    client.run("SCRIPT FLUSH; FUNCTION DELETE lib");
    for key in KEYS {
        assert_error(client.call(format!("EVALSHA {sha} 1 {key}")), "NOSCRIPT");
        assert_error(client.call(format!("FCALL name 1 {key}")), "ERR Function not found");
    }
}

#[test]
fn a_split_command_that_one_shard_refuses_is_an_error() {
    let (proxy, cluster) = rig::start();
    cluster.nodes[1].run("CONFIG SET maxmemory 1");
    let mut client = proxy.client();
    assert_error(client.call("MSET a 1 b 1 c 1"), "OOM");
    assert_eq!(client.call("GET c"), "(nil)");
}
