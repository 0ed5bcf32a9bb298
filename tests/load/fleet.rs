//! What many sidecars together cost the nodes of one Cluster.

use std::time::{Duration, Instant};

use crate::support::{Client, Cluster, Launch, NO_TIMERS, Node, Proxy, await_reply, eventually, sleep_ms};

/// One key on each of the three masters, in their order.
const KEYS: [&str; 3] = ["b", "c", "a"];
const READERS: usize = 5;

fn start_fleet(cluster: &Cluster, size: usize, config: &str) -> Vec<Proxy> {
    KEYS.iter().for_each(|key| cluster.owner(key).run(&format!("SET {key} old")));
    let start = |_| {
        let proxy = Launch::new(config).workers(1).start(&cluster.seed().url());
        let mut client = proxy.client();
        KEYS.iter().for_each(|key| assert_eq!(proxy.warm(&mut client, &format!("GET {key}")), "old"));
        proxy
    };
    (0..size).map(start).collect()
}

/// A field of INFO that counts connections, less the test's own.
fn from_sidecars(node: &Node, field: &str) -> usize {
    node.info(field).parse::<usize>().unwrap() - 1
}

/// The commands a second that each sidecar sends to the busiest node, while `step` runs once a second.
fn rate(cluster: &Cluster, size: usize, seconds: u32, mut step: impl FnMut()) -> f64 {
    let before: Vec<_> = cluster.nodes.iter().map(|node| node.all_calls()).collect();
    let cpu = || cluster.nodes.iter().map(|node| node.process.cpu_ns()).sum::<u64>() as f64 / 3.0;
    let (start, cpu_before) = (Instant::now(), cpu());
    for second in 1..=seconds {
        step();
        std::thread::sleep((start + Duration::from_secs(second.into())).saturating_duration_since(Instant::now()));
    }
    let calls = cluster.nodes.iter().zip(before).map(|(node, before)| node.all_calls() - before);
    let elapsed = start.elapsed().as_secs_f64();
    println!("a node uses {:.1}% of a core", (cpu() - cpu_before) / elapsed / 1e7);
    calls.max().unwrap() as f64 / elapsed / size as f64
}

#[test]
#[ignore = "starts 200 processes"]
fn two_hundred_sidecars_cost_each_node_one_connection_and_a_few_commands_a_second() {
    const SIZE: usize = 200;
    let cluster = Cluster::start();
    let fleet = start_fleet(&cluster, SIZE, "");
    eventually("the connections to the seed have closed, and one to each node is left", || {
        cluster.nodes.iter().all(|node| from_sidecars(node, "connected_clients") == SIZE)
    });

    let mut clients: Vec<_> = fleet.iter().map(Proxy::client).collect();
    let read_all = || clients.iter_mut().for_each(|client| _ = client.pipeline(KEYS.map(|key| ["GET", key])));
    let hitting = rate(&cluster, SIZE, 15, read_all);
    println!("serving hits: {hitting:.2} commands a second from each sidecar to each node");
    // Heartbeats go on for ten seconds after the last hit.
    sleep_ms(11_000);
    let idle = rate(&cluster, SIZE, 15, || ());
    println!("idle: {idle:.2} commands a second from each sidecar to each node");
    let resident = fleet.iter().map(|proxy| proxy.process.resident_mib()).sum::<f64>() / SIZE as f64;
    println!("{resident:.1} MiB for each sidecar\n{}", cluster.nodes[0].call("INFO commandstats").text());
    assert!(idle <= 2.0 && hitting <= 6.0);
}

fn refill(size: usize) {
    let cluster = Cluster::start();
    let fleet = start_fleet(&cluster, size, NO_TIMERS);
    let mut clients: Vec<Client> = fleet.iter().flat_map(|proxy| [(); READERS].map(|()| proxy.client())).collect();
    let reads = cluster.calls("get");
    cluster.owner("a").run("SET a new");
    for proxy in &fleet {
        eventually("the sidecar has heard of the write", || proxy.metric("invalidations_total") > 0);
    }
    for _ in 0..10 {
        clients.iter_mut().for_each(|client| client.send("GET a"));
        clients.iter_mut().for_each(|client| assert_eq!(client.read(), "new"));
    }
    let reads = cluster.calls("get") - reads;
    println!("{} reads through {size} sidecars after a write: {reads} reached Redis", 10 * clients.len());
    assert_eq!(reads, size as u64);
}

#[test]
fn a_hot_key_that_changes_is_read_once_by_each_sidecar() {
    refill(5);
}

#[test]
#[ignore = "starts 200 processes"]
fn a_hot_key_that_changes_is_read_once_by_each_of_two_hundred_sidecars() {
    refill(200);
}

fn restart(size: usize, outage_ms: u64) {
    let mut cluster = Cluster::start();
    let fleet = start_fleet(&cluster, size, "");
    let node = cluster.nodes.pop().unwrap().restart(|| sleep_ms(outage_ms));
    let (start, before) = (Instant::now(), from_sidecars(&node, "total_connections_received"));
    let (mut counts, mut burst) = (vec![0], 0);
    eventually("every sidecar is back, with no client to prompt it", || {
        sleep_ms(100);
        counts.push(from_sidecars(&node, "connected_clients"));
        burst = burst.max(counts[counts.len() - 1].saturating_sub(counts[counts.len() - 2]));
        counts.last() == Some(&size)
    });
    println!("{size} sidecars were back after {:.1?}, at most {burst} in 100 ms", start.elapsed());
    eventually("the node takes writes", || node.call("SET a new") == "OK");
    for proxy in &fleet {
        let mut client = proxy.client();
        await_reply(&mut client, "GET b", "old");
        await_reply(&mut client, "GET a", "new");
        assert_eq!(proxy.warm(&mut client, "GET a"), "new");
    }
    assert!(from_sidecars(&node, "total_connections_received") - before <= size, "a sidecar connected twice");
}

#[test]
fn each_sidecar_connects_once_to_a_node_that_has_restarted() {
    restart(5, 0);
}

#[test]
#[ignore = "starts 200 processes"]
fn two_hundred_sidecars_return_to_a_node_that_was_down_for_five_seconds() {
    restart(200, 5000);
}
