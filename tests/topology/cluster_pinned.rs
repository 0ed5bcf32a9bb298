//! Transactions, blocking commands and pub/sub on a Cluster.

use crate::rig::{self, KEYS};
use crate::support::{Node, Pair, Redis, assert_error};

#[test]
fn transactions_and_watch_within_one_slot_match_a_single_server() {
    let ((proxy, _cluster), twin) = (rig::start(), Redis::start());
    for (key, protocol) in KEYS.into_iter().zip([2, 3, 2]) {
        let [mut pair, mut other] = [(); 2].map(|()| Pair::new(&proxy, &twin, protocol));
        let transactions = [
            "MULTI; EXEC; EXEC; DISCARD",
            "MULTI; PING; INCR {#}1; MGET {#}1 {#}2; ZINCRBY {#}z 1.5 a; ZPOPMIN {#}z 1; EXEC; GET {#}1",
            "MULTI; INCR {#}1; DISCARD; MULTI; INCR {#}1; GET; EXEC; MULTI; LPOP {#}1; EXEC",
            "WATCH {#}1 {#}2; GET {#}1; MULTI; INCR {#}1; EXEC",
            "WATCH {#}1; INCR {#}1; MULTI; INCR {#}1; EXEC",
            "WATCH {#}1; MGET a b c; GET a; GET b; UNWATCH; MULTI; INCR other; EXEC",
        ];
        for commands in transactions.map(|commands| commands.replace('#', key)) {
            pair.pipeline(&commands);
            pair.step(&commands);
        }
        pair.step(&format!("WATCH {key}"));
        other.step(&format!("INCR {key}"));
        pair.step(&format!("MULTI; INCR {key}; EXEC; GET {key}"));
    }
}

#[test]
fn a_transaction_across_slots_gets_an_error_writes_nothing_and_leaves_the_connection_usable() {
    let (proxy, _cluster) = rig::start();
    let mut client = proxy.client();
    let transactions = [
        "MULTI;SET a 1;SET b 1;EXEC",
        "MULTI;SET a 1;SET d 1;EXEC",
        "MULTI;MSET a 1 b 1;EXEC",
        "WATCH a;MULTI;SET b 1;EXEC",
    ];
    for commands in transactions {
        let whole = client.pipeline(commands.split(';'));
        let stepwise = commands.split(';').map(|command| client.call(command)).collect();
        for replies in [whole, stepwise] {
            let is_refused = replies.iter().any(|reply| reply.is_error("CROSSSLOT"));
            assert!(is_refused && replies[replies.len() - 1].is_error(""), "`{commands}` got {replies:?}");
        }
        assert_eq!(client.call("DBSIZE"), "0", "{commands}");
    }
    assert_error(client.call("WATCH a b"), "CROSSSLOT");
    // Redis and Valkey word this error differently.
    assert!(client.pipeline(["MULTI", "MULTI", "DISCARD"])[1].is_error("ERR"));
    assert_eq!(client.pipeline(["MULTI", "SET b 1", "EXEC"]), ["OK", "QUEUED", "[OK]"]);
}

#[test]
fn a_transaction_may_publish_to_a_channel_that_hashes_elsewhere() {
    let (proxy, _cluster) = rig::start();
    let (mut client, mut subscriber) = (proxy.client(), proxy.client());
    subscriber.run("SUBSCRIBE c");
    // The slot of `r` is 7893, on the node of `c`; that of `a` is on another.
    for commands in [["MULTI", "SETEX r 60 x", "PUBLISH c x", "EXEC"], ["MULTI", "PUBLISH c x", "SETEX a 60 x", "EXEC"]]
    {
        let results = client.pipeline(commands)[3].items();
        assert!(results.len() == 2 && results.iter().all(|result| !result.is_error("")), "{results:?}");
        assert_eq!(subscriber.read(), "[message c x]");
    }
    subscriber.assert_silent();
}

#[test]
fn a_blocking_command_waits_on_the_shard_of_its_key() {
    let (proxy, cluster) = rig::start();
    let (mut worker, mut producer) = (proxy.client(), proxy.client());
    for (key, node) in KEYS.into_iter().zip(&cluster.nodes) {
        worker.send_all([format!("BLPOP {{{key}}}none {key} 0"), "INCR n".into()]);
        node.await_blocked(1);
        producer.run(&format!("RPUSH {key} job"));
        assert_eq!(worker.read().to_string(), format!("[{key} job]"));
        assert_eq!(worker.read().int(), producer.call("GET n").int());
    }
}

#[test]
fn a_named_worker_is_listed_once_whichever_shard_it_waits_on() {
    let (proxy, cluster) = rig::start();
    let _workers = KEYS.map(|key| {
        let mut worker = proxy.client();
        worker.run(&format!("CLIENT SETNAME worker-{key}"));
        worker.send(format!("BLPOP {key} 0"));
        cluster.owner(key).await_blocked(1);
        worker
    });
    let list = proxy.client().call("CLIENT LIST").text();
    assert_eq!(KEYS.map(|key| list.matches(&format!("name=worker-{key}")).count()), [1; 3], "{list}");
}

#[test]
fn wait_judges_the_shard_that_took_the_write() {
    let spare = Node::start();
    let (proxy, mut cluster) = rig::start();
    let replica = cluster.add_replica(spare, 1);
    let mut client = proxy.client();
    assert_eq!(client.pipeline(["SET c 1", "WAIT 1 0"]), ["OK", "1"]);
    cluster.nodes[replica].process.pause();
    assert_eq!(client.pipeline(["SET c 2", "WAIT 1 30"]), ["OK", "0"]);
    cluster.nodes[replica].process.resume();
    assert_eq!(client.pipeline(["SET a 1", "SET c 3", "WAIT 1 30"]), ["OK", "OK", "0"], "`a` has no replica");
}

#[test]
fn a_message_published_on_any_node_arrives_once() {
    let (proxy, cluster) = rig::start();
    for protocol in [2, 3] {
        let mut subscriber = proxy.client().speaking(protocol);
        subscriber.send_all(["SUBSCRIBE a b", "PSUBSCRIBE c*"]);
        assert_eq!(subscriber.read_many(3), ["[subscribe a 1]", "[subscribe b 2]", "[psubscribe c* 3]"]);
        for mut publisher in cluster.nodes.iter().map(|node| node.client()).chain([proxy.client()]) {
            publisher.run("PUBLISH a 1");
            assert_eq!(subscriber.read(), "[message a 1]");
            publisher.run("PUBLISH c 2");
            assert_eq!(subscriber.read(), "[pmessage c* c 2]");
        }
        subscriber.assert_silent();
    }
}

#[test]
fn one_client_may_subscribe_to_shard_channels_of_every_shard() {
    let ((proxy, _cluster), twin) = (rig::start(), Redis::start());
    for protocol in [2, 3] {
        let [mut subscriber, mut publisher] = [(); 2].map(|()| Pair::new(&proxy, &twin, protocol));
        subscriber.step("SSUBSCRIBE a; SSUBSCRIBE b; SSUBSCRIBE c; PING");
        for channel in KEYS {
            publisher.step(&format!("SPUBLISH {channel} m"));
            subscriber.expect(1);
        }
        subscriber.step("SUNSUBSCRIBE b; SUNSUBSCRIBE a; SUNSUBSCRIBE; GET a");
        publisher.step("SPUBLISH a m");
    }
}

#[test]
fn a_subscriber_that_may_not_run_commands_is_told_so_and_never_redirected() {
    let ((proxy, _cluster), twin) = (rig::start(), Redis::start());
    Pair::new(&proxy, &twin, 2).step("SUBSCRIBE news; GET a; GET b; SET c 1; PING; UNSUBSCRIBE; GET c");
}

#[test]
fn keyspace_events_of_every_shard_arrive_once() {
    let (proxy, _cluster) = rig::start();
    let [mut client, mut by_name, mut by_pattern] = [(); 3].map(|()| proxy.client());
    client.run("CONFIG SET notify-keyspace-events KE$");
    assert_eq!(by_name.call("SUBSCRIBE __keyevent@0__:set"), "[subscribe __keyevent@0__:set 1]");
    assert_eq!(by_pattern.call("PSUBSCRIBE __keyspace@*"), "[psubscribe __keyspace@* 1]");
    for key in KEYS {
        client.run(&format!("SET {key} v"));
        assert_eq!(by_name.read().to_string(), format!("[message __keyevent@0__:set {key}]"));
        assert_eq!(by_pattern.read().to_string(), format!("[pmessage __keyspace@* __keyspace@0__:{key} set]"));
    }
    by_name.assert_silent();
    by_pattern.assert_silent();
}
