//! Copies of hot keys, and reads from replicas.

use std::time::{Duration, Instant};

use crate::support::{Client, Cluster, Node, Port, Proxy, Relay, eventually, sleep_ms};

const UNCACHED: &str = "[[rule]]\nmatch = '*hot*'\ncache = false\ncopies = 6\nhot_above = 0\n";

/// The copies on each node.
fn copies(cluster: &Cluster) -> Vec<usize> {
    cluster.nodes.iter().map(|node| node.call("KEYS nearcache:copy:*").items().len()).collect()
}

/// Repeats a read until copies answer it, and returns the client.
#[track_caller]
fn reader_of_copies(proxy: &Proxy, read: &str, expected: &str) -> Client {
    let mut client = proxy.client();
    eventually("copies answer", || {
        let before = proxy.metric("copy_reads_total");
        client.pipeline(vec![read; 30]).iter().all(|reply| *reply == expected)
            && proxy.metric("copy_reads_total") == before + 30
    });
    client
}

/// The busiest node's share of all commands during some reads.
fn busiest_share(cluster: &Cluster, client: &mut Client, read: &str) -> f64 {
    let before: Vec<_> = cluster.nodes.iter().map(|node| node.all_calls()).collect();
    (0..60).for_each(|_| _ = client.pipeline(vec![read; 200]));
    let load: Vec<_> = cluster.nodes.iter().zip(before).map(|(node, before)| node.all_calls() - before).collect();
    *load.iter().max().unwrap() as f64 / load.iter().sum::<u64>() as f64
}

#[test]
fn copies_spread_a_hot_key_evenly_whatever_its_hash_tag() {
    for (cluster, limit) in [(Cluster::start(), 0.40), (Cluster::form([(); 6].map(|()| Node::start())), 0.22)] {
        let proxy = Proxy::start(cluster.seed(), &format!("[cache]\ncopy_lifetime = '5s'\n{UNCACHED}"));
        cluster.owner("{b}hot").run("SET {b}hot v");
        let mut client = reader_of_copies(&proxy, "GET {b}hot", "v");
        assert_eq!(copies(&cluster), vec![1; cluster.nodes.len()]);
        let share = busiest_share(&cluster, &mut client, "GET {b}hot");
        println!("the busiest of {} shards ran {share:.3} of the commands", cluster.nodes.len());
        assert!(share <= limit, "{share}");
        assert_eq!(client.call("KEYS *"), "[{b}hot]");
        assert_eq!(client.call("RANDOMKEY"), "{b}hot");
    }
}

#[test]
fn stale_for_does_not_lengthen_a_copy_whose_name_fits_the_rule() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), &format!("[cache]\ncopy_lifetime = '5s'\n{UNCACHED}stale_for = '1h'"));
    cluster.owner("hot").run("SET hot v");
    reader_of_copies(&proxy, "GET hot", "v");
    for node in &cluster.nodes {
        let names = node.call("KEYS nearcache:*").items();
        assert!(!names.is_empty());
        for name in names.iter().map(|name| name.text()) {
            let ttl = node.call(["PTTL", &name]).int();
            assert!(ttl <= 10_000, "{name} lasts {ttl} ms");
        }
    }
}

#[test]
fn a_hash_is_copied_and_an_absent_field_is_still_absent() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), UNCACHED);
    cluster.owner("hot").run("HSET hot f 1");
    reader_of_copies(&proxy, "HGETALL hot", "[f 1]");
    let mut client = reader_of_copies(&proxy, "HGET hot f", "1");
    assert_eq!(client.call("HEXISTS hot g"), "0");
    assert!(client.call("GET hot").is_error("WRONGTYPE"));
}

#[test]
fn a_key_is_promoted_above_its_rate_and_demoted_when_it_cools() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), "[[rule]]\nmatch = '*'\ncopies = 2\nhot_above = 200");
    let mut client = proxy.client();
    client.run("SET hot v; SET mild v; GET mild");
    proxy.warm(&mut client, "GET hot");
    eventually("the hot key has two copies", || {
        client.pipeline(vec!["GET hot"; 100]);
        copies(&cluster).iter().sum::<usize>() == 2
    });
    assert_eq!(proxy.metric("copy_promotions_total"), 1);
    eventually("it is demoted", || proxy.metric("copy_keys") == 0);
    eventually("nothing is left", || cluster.nodes.iter().all(|node| node.call("KEYS nearcache:*") == "[]"));
}

#[test]
fn a_sidecar_reads_its_own_writes_while_a_paused_keeper_leaves_the_copies_old() {
    for write in ["SET hot new", "EVAL redis.call('SET','hot','new') 1 {hot}other", "MULTI; SET hot new; EXEC"] {
        let cluster = Cluster::start();
        let config = format!("[cache]\ncopy_lifetime = '1m'\n{UNCACHED}");
        let [keeper, other] = [(); 2].map(|()| Proxy::start(cluster.seed(), &config));
        cluster.owner("hot").run("SET hot old");
        reader_of_copies(&keeper, "GET hot", "old");
        let mut reader = reader_of_copies(&other, "GET hot", "old");
        keeper.process.pause();
        other.client().run(write);
        assert_eq!(reader.pipeline(vec!["GET hot"; 30]), ["new"; 30], "after `{write}`");
    }
}

#[test]
fn a_copy_that_is_missing_is_never_read_as_nil_and_is_repaired() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), UNCACHED);
    cluster.owner("{b}hot").run("SET {b}hot v");
    let mut client = reader_of_copies(&proxy, "GET {b}hot", "v");
    cluster.nodes[2].run("FLUSHALL");
    assert_eq!(client.pipeline(vec!["GET {b}hot"; 60]), ["v"; 60]);
    eventually("it is repaired", || copies(&cluster) == [1; 3] && proxy.metric("copy_repairs_total") > 0);
}

#[test]
fn no_copy_outlives_its_key_s_ttl() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), &format!("[cache]\ncopy_lifetime = '1m'\n{UNCACHED}"));
    cluster.owner("{b}hot").run("SET {b}hot v EX 30");
    reader_of_copies(&proxy, "GET {b}hot", "v");
    let copy = cluster.nodes[1].call("KEYS *").items()[0].text();
    assert!((1..=30_000).contains(&cluster.nodes[1].call(format!("PTTL {copy}")).int()));
}

#[test]
fn copies_follow_a_new_shard() {
    let mut cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), UNCACHED);
    cluster.owner("{b}hot").run("SET {b}hot v");
    let mut client = reader_of_copies(&proxy, "GET {b}hot", "v");
    let added = cluster.add_master(Node::start());
    cluster.migration("{b}hot", 0, added).finish();
    eventually("the new shard has a copy", || client.call("GET {b}hot") == "v" && copies(&cluster) == [1; 4]);
}

#[test]
fn the_old_value_never_comes_back_from_a_shard_that_was_cut_off_during_a_write() {
    let port = Port::reserve();
    let relay = Relay::start(&port);
    let relayed = Node::start_on(port, &format!("cluster-announce-port {}", relay.port.number()));
    let cluster = Cluster::form([Node::start(), Node::start(), relayed]);
    let proxy = Proxy::start(cluster.seed(), UNCACHED);
    cluster.nodes[0].run("SET {b}hot old");
    let mut client = reader_of_copies(&proxy, "GET {b}hot", "old");
    relay.hold_all();
    cluster.nodes[0].run("SET {b}hot new");
    sleep_ms(1100);
    assert_eq!(client.pipeline(vec!["GET {b}hot"; 60]), ["new"; 60]);
    relay.cut();
    relay.release();
    let reads = format!("copy_reads_total{{node=\"{}\"}}", relay.port);
    let before = proxy.metric(&reads);
    eventually("the shard serves its copy again", || {
        assert_eq!(client.pipeline(vec!["GET {b}hot"; 30]), ["new"; 30]);
        proxy.metric(&reads) > before + 100
    });
}

/// How long after a direct write the last read started that gave the value before it.
fn staleness(cluster: &Cluster, reader: &mut Client, value: &str, patience: Duration) -> Duration {
    cluster.owner("hot").run(&format!("SET hot {value}"));
    let (written, mut worst) = (Instant::now(), Duration::ZERO);
    while written.elapsed() < patience {
        let started = written.elapsed();
        if reader.pipeline(["GET hot"; 6]).iter().any(|reply| *reply != value) {
            worst = started;
        }
    }
    worst
}

#[test]
fn copies_are_no_older_than_their_lifetime_with_the_keeper_alive_paused_or_killed() {
    for fate in ["alive", "paused", "killed"] {
        let cluster = Cluster::start();
        let [keeper, other] = [(); 2].map(|()| Proxy::start(cluster.seed(), UNCACHED));
        cluster.owner("hot").run("SET hot old");
        reader_of_copies(&keeper, "GET hot", "old");
        let mut reader = reader_of_copies(&other, "GET hot", "old");
        reader_of_copies(&keeper, "GET hot", "old");
        match fate {
            "paused" => keeper.process.pause(),
            "killed" => drop(keeper),
            _ => {}
        }
        let worst = staleness(&cluster, &mut reader, "new", Duration::from_millis(1300));
        println!("with the keeper {fate}, a copy was stale for {worst:?}");
        assert!(worst <= Duration::from_millis(1002), "{worst:?} with the keeper {fate}");
        reader_of_copies(&other, "GET hot", "new");
    }
}

#[test]
fn a_client_with_credentials_of_its_own_never_reads_a_copy() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), UNCACHED);
    cluster.run_on_all("ACL SETUSER ann on >pw ~nearcache:* +@all");
    cluster.owner("hot").run("SET hot v");
    reader_of_copies(&proxy, "GET hot", "v");
    let mut ann = proxy.client();
    ann.run("AUTH ann pw");
    assert!(ann.pipeline(vec!["GET hot"; 30]).iter().all(|reply| reply.is_error("NOPERM")));
}

#[test]
fn a_rule_sends_reads_to_a_replica_while_it_is_up() {
    let mut cluster = Cluster::start();
    let replica = cluster.add_replica(Node::start(), 0);
    let rules = "[[rule]]\nmatch = '{b}plain'\nread_from = 'replica'\ncache = false\n[[rule]]\nmatch = '{b}cached'\nread_from = 'replica'";
    let proxy = Proxy::start(cluster.seed(), rules);
    let mut client = proxy.client();
    client.run("SET {b}plain v; SET {b}cached old; SET {b}other v");
    eventually("the replica answers", || client.call("GET {b}plain") == "v" && cluster.nodes[replica].calls("get") > 0);
    let on_master = cluster.nodes[0].calls("get");
    eventually("the replica has the key", || proxy.warm(&mut client, "GET {b}cached") == "old");
    cluster.nodes[0].run("SET {b}cached new");
    proxy.await_reply("GET {b}cached", "new");
    client.run("GET {b}other");
    assert_eq!(cluster.nodes[0].calls("get"), on_master + 1);
    drop(cluster.nodes.remove(replica));
    proxy.await_reply("GET {b}plain", "v");
}
