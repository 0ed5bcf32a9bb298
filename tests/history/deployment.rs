//! The processes of a campaign: an upstream of one kind, and three sidecars.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::check::MAX_STALENESS_MS;
use crate::support::{Cluster, Launch, Node, Port, Proxy, Redis, Relay};

pub const SIDECARS: usize = 3;
const USER: &str = "user app on >secret ~* &* +@all";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Standalone,
    Sentinel,
    Cluster,
}

pub enum Servers {
    /// Sidecars reach it through the relay.
    Standalone { redis: Option<Redis>, relay: Relay },
    /// The master comes first.
    Sentinel { nodes: Vec<Redis>, sentinel: Redis },
    /// Three masters, then a replica of the first.
    Cluster(Cluster),
}

/// Where clients connect now.
pub struct Addresses {
    pub sidecars: Mutex<Vec<SocketAddr>>,
    pub master: Mutex<SocketAddr>,
}

pub struct Deployment {
    pub upstream: Upstream,
    pub sidecars: Vec<Proxy>,
    pub servers: Servers,
    pub addresses: Arc<Addresses>,
    url: String,
    hits_of_the_dead: u64,
}

impl Servers {
    pub fn all(&self) -> Vec<&Redis> {
        match self {
            Self::Standalone { redis, .. } => redis.iter().collect(),
            Self::Sentinel { nodes, .. } => nodes.iter().collect(),
            Self::Cluster(cluster) => cluster.nodes.iter().map(|node| &node.redis).collect(),
        }
    }

    /// Redis then announces an expiry only when something touches the key, as it may under load.
    pub fn delay_expiry(&self) {
        self.all().iter().for_each(|server| server.run("DEBUG SET-ACTIVE-EXPIRE 0"));
    }
}

fn start_sidecar(url: &str) -> Proxy {
    let rule = |class: &str| format!("[[rule]]\nmatch = '{class}:*'\nconsistency = '{}'\n", class.to_lowercase());
    let config = format!("[cache]\nmax_staleness = '{MAX_STALENESS_MS}ms'\n{}{}", rule("Strict"), rule("Bounded"));
    Launch::new(&(config + crate::guards::RULE)).workers(3).start(url)
}

impl Deployment {
    pub fn start(upstream: Upstream) -> Self {
        let redis = |config: &str| Redis::start_on(Port::reserve(), &format!("{USER}\n{config}"));
        let (url, servers) = match upstream {
            Upstream::Standalone => {
                let redis = redis("");
                let relay = Relay::start(&redis.port);
                (relay.port.url(), Servers::Standalone { redis: Some(redis), relay })
            }
            Upstream::Sentinel => {
                let master = redis("");
                let replica = redis(&format!("replicaof 127.0.0.1 {}", master.port.number()));
                replica.await_synced();
                let sentinel = Redis::sentinel(&master.port, "");
                let url = format!("redis+sentinel://{}/main", sentinel.port);
                (url, Servers::Sentinel { nodes: vec![master, replica], sentinel })
            }
            Upstream::Cluster => {
                let [first, second, third, replica] = [(); 4].map(|()| Node::start_on(Port::reserve(), USER));
                let mut cluster = Cluster::form([first, second, third]);
                cluster.add_replica(replica, 0);
                (cluster.seed().url(), Servers::Cluster(cluster))
            }
        };
        servers.delay_expiry();
        let sidecars: Vec<_> = (0..SIDECARS).map(|_| start_sidecar(&url)).collect();
        let addresses = Arc::new(Addresses {
            sidecars: Mutex::new(sidecars.iter().map(|sidecar| sidecar.port.address()).collect()),
            master: Mutex::new(servers.all()[0].port.address()),
        });
        Self { upstream, sidecars, servers, addresses, url, hits_of_the_dead: 0 }
    }

    pub fn hits(&self) -> u64 {
        self.hits_of_the_dead + self.sidecars.iter().map(|sidecar| sidecar.metric("hits_total")).sum::<u64>()
    }

    /// Kills a sidecar with SIGKILL, and gives its clients another.
    pub fn replace_sidecar(&mut self, index: usize) {
        let successor = start_sidecar(&self.url);
        self.addresses.sidecars.lock()[index] = successor.port.address();
        self.hits_of_the_dead += std::mem::replace(&mut self.sidecars[index], successor).metric("hits_total");
    }
}
