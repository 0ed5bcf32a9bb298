//! Masters that step down or die.

use std::thread;
use std::time::Instant;

use crate::rig::{self, KEYS};
use crate::support::{Cluster, Node, Proxy, assert_error, await_reply, eventually};

/// The first master gets a replica, which is node 3.
fn start_replicated() -> (Proxy, Cluster) {
    let spare = Node::start();
    let (proxy, mut cluster) = rig::start();
    cluster.add_replica(spare, 0);
    (proxy, cluster)
}

fn fail_over(cluster: &Cluster, replica: usize) {
    cluster.nodes[replica].run("CLUSTER FAILOVER");
    eventually("the replica is promoted", || cluster.nodes[replica].is_master());
    cluster.await_agreement();
}

#[test]
fn after_a_manual_failover_reads_are_fresh_though_every_one_hit() {
    let (proxy, cluster) = start_replicated();
    let mut client = rig::reader_of_every_shard(&proxy);
    fail_over(&cluster, 3);
    // Cut off from its new master, the old one hears of no write and still answers PING.
    cluster.nodes[3].run("ACL SETUSER default -psync -sync; CLIENT KILL TYPE replica; SET b new");
    await_reply(&mut client, "GET b", "new");
    rig::assert_cached_and_tracked(&proxy, &cluster, &KEYS);
}

#[test]
fn a_manual_failover_under_load_loses_and_repeats_no_write() {
    let (proxy, cluster) = start_replicated();
    let (mut client, mut last) = (proxy.client(), 0);
    thread::scope(|scope| {
        let operator = scope.spawn(|| fail_over(&cluster, 3));
        let mut rounds_after = 0;
        while rounds_after < 20 {
            last += 1;
            assert_eq!(client.pipeline(["INCR b", "GET b"]), [last.to_string().as_str(); 2]);
            rounds_after += u32::from(operator.is_finished());
        }
    });
    assert_eq!(cluster.nodes[3].call("GET b").int(), last);
}

#[test]
fn when_the_seed_dies_its_replica_takes_over_and_the_dead_node_is_forgotten() {
    let (proxy, mut cluster) = start_replicated();
    let mut client = rig::reader_of_every_shard(&proxy);
    cluster.run_on_all("CONFIG SET cluster-require-full-coverage no");
    assert_eq!(cluster.nodes[0].call("SET {b}mark 1"), "OK");
    assert_eq!(cluster.nodes[0].call("WAIT 1 0"), "1");
    let dead = cluster.nodes.remove(0).redis.stop();

    eventually("the dead node's keys fail", || client.call("GET b").is_error(""));
    assert_error(client.call("MGET a b"), "ERR nearcache");
    assert_eq!(client.pipeline(["SET a new", "MGET a c"]), ["OK", "[new old]"]);

    cluster.run_on_all("CONFIG SET cluster-node-timeout 500 cluster-replica-no-failover no");
    eventually("the replica is promoted", || cluster.nodes[2].is_master());
    let promoted = Instant::now();
    await_reply(&mut client, "GET b", "old");
    println!("the dead node's keys failed until {:?} after the promotion", promoted.elapsed());
    cluster.run_on_all("CONFIG SET cluster-node-timeout 15000");
    cluster.await_agreement();
    rig::assert_cached_and_tracked(&proxy, &cluster, &KEYS);
    eventually("the dead node is forgotten", || !proxy.http("/metrics").1.contains(&dead.to_string()));
}

#[test]
fn a_master_that_freezes_is_left_once_its_replica_is_promoted() {
    let (proxy, cluster) = start_replicated();
    let mut client = rig::reader_of_every_shard(&proxy);
    cluster.nodes[0].process.pause();
    cluster.nodes[3].run("CLUSTER FAILOVER TAKEOVER");
    await_reply(&mut cluster.nodes[3].client(), "SET b new", "OK");
    await_reply(&mut client, "GET b", "new");
    assert_eq!(client.call("APPEND b er"), "5");
}
