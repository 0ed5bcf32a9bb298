//! Sidecars with the same rules in front of one server or one Cluster.

use crate::support::{Client, Cluster, NO_TIMERS, Port, Proxy, Redis, Reply};

/// No lease ends by itself during a test.
pub const LEASE: &str = "lease = '10m'";

pub enum Upstream {
    Single(Redis),
    Cluster(Cluster),
}

pub struct Fleet {
    pub sidecars: Vec<Proxy>,
    pub upstream: Upstream,
}

/// Settings in which `rule` holds more keys for those that match `p:*`.
pub fn config(rule: &str) -> String {
    format!("{NO_TIMERS}[[rule]]\nmatch = 'p:*'\n{rule}\n")
}

impl Upstream {
    pub fn port(&self) -> &Port {
        match self {
            Self::Single(redis) => &redis.port,
            Self::Cluster(cluster) => cluster.seed(),
        }
    }
}

impl Fleet {
    pub fn single(rule: &str) -> Self {
        Self::over(Upstream::Single(Redis::start()), &config(rule))
    }

    pub fn over(upstream: Upstream, config: &str) -> Self {
        Self { sidecars: (0..2).map(|_| Proxy::start(upstream.port(), config)).collect(), upstream }
    }

    /// One fleet on a server, then one on a Cluster.
    pub fn both(rule: &str) -> impl Iterator<Item = Self> {
        Self::both_with(config(rule))
    }

    pub fn both_with(config: String) -> impl Iterator<Item = Self> {
        let upstreams: [fn() -> Upstream; 2] =
            [|| Upstream::Single(Redis::start()), || Upstream::Cluster(Cluster::start())];
        upstreams.into_iter().map(move |start| Self::over(start(), &config))
    }

    /// A client of each sidecar.
    pub fn clients(&self) -> [Client; 2] {
        [0, 1].map(|index| self.sidecars[index].client())
    }

    pub fn owner(&self, key: &str) -> &Redis {
        match &self.upstream {
            Upstream::Single(redis) => redis,
            Upstream::Cluster(cluster) => &cluster.owner(key).redis,
        }
    }

    /// Sends a command straight to the server that holds its first argument.
    #[track_caller]
    pub fn direct(&self, command: &str) -> Reply {
        self.owner(command.split(' ').nth(1).unwrap()).call(command)
    }

    pub fn metric(&self, name: &str) -> u64 {
        self.sidecars.iter().map(|sidecar| sidecar.metric(name)).sum()
    }

    pub fn lease_reads(&self, outcome: &str) -> u64 {
        self.metric(&format!("lease_reads_total{{outcome=\"{outcome}\"}}"))
    }
}
