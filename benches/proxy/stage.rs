//! The servers of one shape: an upstream that holds the data, and each contender in front of it.

use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tempfile::TempDir;

use crate::Plan;
use crate::load::Address;
use crate::peers::Placement;
use crate::shape::{Contender, Shape, Upstream};
use crate::support::{Authority, Client, Cluster, Launch, Port, Process, Proxy, Redis, Relay, eventually};
use crate::workload::{Pick, Requests, Workload};

/// What Redis requires in a shape that reconnects.
pub const PASSWORD: &str = "benchmark";

pub struct Stage {
    pub proxy: Proxy,
    /// nearcache comes first.
    pub contenders: Vec<(Contender, Address)>,
    peers: Vec<(Contender, Process)>,
    backend: Backend,
    _ports: Vec<Port>,
    _dir: TempDir,
}

enum Backend {
    Single(Redis),
    Distant(Redis, Relay),
    Tls(Redis, Port, Box<Authority>),
    Cluster(Cluster),
}

impl Backend {
    fn start(upstream: Upstream, config: &str) -> Self {
        let single = || Redis::start_on(Port::reserve(), config);
        match upstream {
            Upstream::Single => Self::Single(single()),
            Upstream::Cluster => Self::Cluster(Cluster::start()),
            Upstream::Distant => {
                let redis = single();
                let relay = Relay::start(&redis.port);
                relay.delay(Duration::from_micros(500));
                Self::Distant(redis, relay)
            }
            Upstream::Tls => {
                let authority = Authority::generate();
                let (redis, port) = authority.redis("127.0.0.1");
                Self::Tls(redis, port, authority.into())
            }
        }
    }

    fn port(&self) -> &Port {
        match self {
            Self::Single(redis) => &redis.port,
            Self::Distant(_, relay) => &relay.port,
            Self::Tls(_, port, _) => port,
            Self::Cluster(cluster) => cluster.seed(),
        }
    }
}

impl Stage {
    pub fn start(plan: &Plan, shape: &Shape) -> Self {
        let dir = TempDir::new().unwrap();
        let socket = |contender: Contender| dir.path().join(format!("{contender:?}.sock"));
        let address = |contender, port: &Port| match shape.unix {
            true => Address::Unix(socket(contender)),
            false => Address::Tcp(port.address()),
        };
        let backend = Backend::start(shape.upstream, &format!("unixsocket {}", socket(Contender::Redis).display()));
        let password = shape.reconnects.then_some(PASSWORD);
        if let (Some(password), Backend::Single(redis)) = (password, &backend) {
            redis.run(&format!("CONFIG SET requirepass {password}"));
        }

        let (scheme, trust) = match &backend {
            Backend::Tls(.., authority) => ("rediss", authority.trust()),
            _ => ("redis", String::new()),
        };
        let login = password.map_or_default(|password| format!(":{password}@"));
        let launch = Launch::new(&(trust + &shape.config)).workers(shape.workers);
        let launch = launch.args(&["--listen", &format!("unix:{}", socket(Contender::Nearcache).display())]);
        let proxy = launch.start(&format!("{scheme}://{login}{}", backend.port()));

        let mut contenders = vec![(Contender::Nearcache, address(Contender::Nearcache, &proxy.port))];
        let (mut peers, mut ports) = (Vec::new(), Vec::new());
        for &rival in shape.rivals {
            let (port, stats) = (Port::reserve(), Port::reserve());
            let listen = address(rival, if rival == Contender::Redis { backend.port() } else { &port });
            let placement = Placement { dir: dir.path(), listen: &listen, upstream: backend.port(), password };
            let is_cluster = matches!(backend, Backend::Cluster(_));
            match (rival, &plan.predixy) {
                (Contender::Twemproxy, _) => peers.push((rival, placement.twemproxy(&stats))),
                (Contender::Predixy, Some(path)) => {
                    peers.push((rival, placement.predixy(path, shape.workers, is_cluster)))
                }
                (Contender::Predixy, None) => continue,
                (Contender::Redis | Contender::Nearcache, _) => {}
            }
            await_serving(rival, &listen, password);
            contenders.push((rival, listen));
            ports.extend([port, stats]);
        }
        Self { proxy, contenders, peers, backend, _ports: ports, _dir: dir }
    }

    pub fn nodes(&self) -> Vec<&Redis> {
        match &self.backend {
            Backend::Single(redis) | Backend::Distant(redis, _) | Backend::Tls(redis, ..) => vec![redis],
            Backend::Cluster(cluster) => cluster.nodes.iter().map(|node| &node.redis).collect(),
        }
    }

    pub fn process(&self, contender: Contender) -> &Process {
        match contender {
            Contender::Nearcache => &self.proxy.process,
            Contender::Redis => &self.nodes()[0].process,
            peer => &self.peers.iter().find(|(name, _)| *name == peer).expect("the peer runs").1,
        }
    }

    /// Stores the shape's data, and if it is meant to hit, reads each key through nearcache until it does.
    pub fn prepare(&self, shape: &Shape) {
        for template in &shape.data {
            let keys = if template.contains('#') { shape.load.keys } else { 1 };
            self.sweep(&Workload { mix: vec![(1, template.clone())], keys, ..shape.load.clone() });
        }
        if shape.warm {
            self.sweep(&shape.load);
        }
    }

    /// Sends a template for every key, in short runs, each repeated until it has next to no miss.
    fn sweep(&self, workload: &Workload) {
        let mut requests = Requests::new(&Workload { pick: Pick::Scan, ..workload.clone() });
        let (mut client, run) = (self.proxy.client(), ((4 << 20) / workload.value).clamp(1, 500));
        let counts = || ["hits_total", "misses_total"].map(|name| self.proxy.metric(name));
        for first in (0..workload.keys as usize).step_by(run) {
            let mut pipeline = Vec::new();
            let commands = requests.append(run.min(workload.keys as usize - first), &mut pipeline);
            let is_settled = (0..200).any(|_| {
                let before = counts();
                client.write(&pipeline).unwrap();
                assert_eq!(client.read_many(commands).iter().find(|reply| reply.is_error("")), None);
                let after = counts();
                (after[1] - before[1]) * 200 <= after[0] - before[0]
            });
            assert!(is_settled, "some reads never became hits");
        }
    }
}

/// Predixy listens before it knows a Cluster's slots.
fn await_serving(contender: Contender, address: &Address, password: Option<&str>) {
    eventually(&format!("{contender:?} serves"), || {
        let client = match address {
            Address::Tcp(address) => TcpStream::connect(address).map(Client::over),
            Address::Unix(path) => UnixStream::connect(path).map(Client::over),
        };
        client.is_ok_and(|mut client| {
            password.map(|password| client.call(["AUTH", password]));
            ["GET a", "GET b", "GET c"].iter().all(|read| client.try_call(read).is_some_and(|reply| reply == "(nil)"))
        })
    });
}
