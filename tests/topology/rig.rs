//! A proxy in front of a Cluster of three masters.

use crate::support::{Client, Cluster, NO_TIMERS, Node, Port, Proxy, Relay};

/// A key, or hash tag, of each master in turn: their slots are 3300, 7365 and 15495.
pub const KEYS: [&str; 3] = ["b", "c", "a"];

pub fn start() -> (Proxy, Cluster) {
    let cluster = Cluster::start();
    (Proxy::start(cluster.seed(), NO_TIMERS), cluster)
}

/// Like `start`, with a relay in front of the first master, which holds the key `b`.
pub fn start_relayed() -> (Proxy, Relay, Cluster) {
    let port = Port::reserve();
    let relay = Relay::start(&port);
    let relayed = Node::start_on(port, &format!("cluster-announce-port {}", relay.port.number()));
    let cluster = Cluster::form([relayed, Node::start(), Node::start()]);
    (Proxy::start(&relay.port, NO_TIMERS), relay, cluster)
}

/// Sets each of `KEYS` to `old`, and returns a client for which reading them is a hit.
#[track_caller]
pub fn reader_of_every_shard(proxy: &Proxy) -> Client {
    let mut client = proxy.client();
    for key in KEYS {
        client.run(&format!("SET {key} old"));
        assert_eq!(proxy.warm(&mut client, &format!("GET {key}")), "old");
    }
    client
}

/// Proves that each key is cached, and that the link which cached it tracks it.
#[track_caller]
pub fn assert_cached_and_tracked(proxy: &Proxy, cluster: &Cluster, keys: &[&str]) {
    for key in keys {
        let (read, value) = (format!("GET {key}"), fastrand::u64(..).to_string());
        proxy.warm(&mut proxy.client(), &read);
        cluster.owner(key).run(&format!("SET {key} {value}"));
        proxy.await_reply(&read, &value);
    }
}
