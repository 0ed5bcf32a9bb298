//! How the sidecar finds a Cluster, and what it lets clients see of it.

use crate::rig::{self, KEYS};
use crate::support::{Cluster, Launch, Node, Port, Proxy, Redis, Reply, assert_error};

#[test]
fn a_cluster_is_found_through_any_seed_that_answers() {
    let (dead, spare, mut cluster) = (Port::reserve(), Node::start(), Cluster::start());
    let replica = cluster.add_replica(spare, 0);
    let proxy = Launch::new("").spawn(&format!("redis://{dead},{}", cluster.nodes[replica].port));
    assert_eq!(proxy.client().pipeline(KEYS.map(|key| ["SET", key, "v"])), ["OK"; 3]);
    rig::assert_cached_and_tracked(&proxy, &cluster, &KEYS);
    assert_eq!(proxy.metric("redirects_total"), 0);
}

#[test]
fn a_cluster_is_found_though_it_forms_after_the_proxy_has_started() {
    let nodes = [(); 3].map(|()| Node::start());
    let proxy = Launch::new("").spawn(&nodes[0].port.url());
    assert_error(proxy.client().call("SET a v"), "");
    let cluster = Cluster::form(nodes);
    proxy.await_reply("MSET a 1 b 2 c 3", "OK");
    rig::assert_cached_and_tracked(&proxy, &cluster, &KEYS);
}

#[test]
fn nodes_may_announce_host_names_or_no_host_at_all() {
    let cluster =
        Cluster::form([(); 3].map(|()| Node::start_on(Port::reserve(), "cluster-announce-hostname localhost")));
    for (kind, from, to) in [("hostname", 0, 1), ("unknown-endpoint", 1, 0)] {
        cluster.run_on_all(&format!("CONFIG SET cluster-preferred-endpoint-type {kind}"));
        let proxy = Proxy::start(cluster.seed(), "");
        let mut client = rig::reader_of_every_shard(&proxy);
        cluster.migration("b", from, to).finish();
        assert_eq!(client.call("APPEND b er"), "5", "{kind}");
    }
}

#[test]
fn a_cluster_with_a_password_is_found_with_the_credentials_of_the_url_or_of_a_client() {
    let cluster = Cluster::start();
    cluster.run_on_all("CONFIG SET requirepass pw");
    let proxy = Launch::new("").start(&format!("redis://:pw@{}", cluster.seed()));
    rig::assert_cached_and_tracked(&proxy, &cluster, &KEYS);

    let proxy = Launch::new("").spawn(&cluster.seed().url());
    let mut client = proxy.client();
    assert_error(client.call("GET a"), "NOAUTH");
    assert_eq!(client.pipeline(["AUTH pw", "MSET a 1 b 2 c 3", "MGET a b c"]), ["OK", "OK", "[1 2 3]"]);
}

#[track_caller]
fn assert_names_no_node(reply: &Reply, cluster: &Cluster) {
    let text = reply.to_string();
    let mut numbers = text.split(|symbol: char| !symbol.is_ascii_alphanumeric());
    let is_node = |number: &str| cluster.nodes.iter().any(|node| node.port.number().to_string() == number);
    assert!(!numbers.any(is_node), "{text}");
}

#[test]
fn by_default_clients_see_a_standalone_server() {
    let (proxy, cluster) = rig::start();
    let mut client = proxy.client();
    for info in ["INFO", "INFO cluster"] {
        assert_eq!(client.call(info).field("cluster_enabled").as_deref(), Some("0"));
    }
    assert!(!client.call("INFO server").text().contains("_mode:cluster"));
    assert!(client.call("HELLO").to_string().contains("mode standalone"));
    for command in ["CLUSTER SLOTS", "CLUSTER SHARDS", "CLUSTER NODES"] {
        assert_names_no_node(&client.call(command), &cluster);
    }
}

fn assert_one_node_owns_every_slot(proxy: &Proxy) {
    let port = proxy.port.number();
    for protocol in [2, 3] {
        let mut client = proxy.client().speaking(protocol);
        assert_eq!(client.call("INFO").field("cluster_enabled").as_deref(), Some("1"));
        assert!(client.call("HELLO").to_string().contains("mode cluster"));
        let info = client.call("CLUSTER INFO").text();
        assert!(info.contains("cluster_state:ok") && info.contains("cluster_slots_assigned:16384"), "{info}");

        let (id, slots) = (client.call("CLUSTER MYID"), client.call("CLUSTER SLOTS"));
        assert!(slots.to_string().starts_with(&format!("[[0 16383 [127.0.0.1 {port} {id}")), "{slots}");
        assert_eq!((slots.items().len(), slots.items()[0].items().len()), (1, 3));
        let nodes = client.call("CLUSTER NODES").text();
        assert!(nodes.contains(&format!("{id} 127.0.0.1:{port}@")) && nodes.contains("myself,master"), "{nodes}");
        assert!(nodes.ends_with("connected 0-16383\n") && nodes.lines().count() == 1, "{nodes}");
        let shards = client.call("CLUSTER SHARDS").to_string();
        assert!(shards.contains("slots [0 16383]") && shards.contains(&format!("port {port}")), "{shards}");

        let commands = ["CLUSTER KEYSLOT a", "READONLY", "READWRITE", "MSET a 1 b 2 c 3", "MGET a b c"];
        assert_eq!(client.pipeline(commands), ["15495", "OK", "OK", "OK", "[1 2 3]"]);
    }
}

#[test]
fn in_cluster_mode_the_sidecar_is_one_node_that_owns_every_slot() {
    let (cluster, single) = (Cluster::start(), Redis::start());
    for upstream in [cluster.seed(), &single.port] {
        assert_one_node_owns_every_slot(&Proxy::start(upstream, "[listen]\nmode = 'cluster'"));
    }
}
