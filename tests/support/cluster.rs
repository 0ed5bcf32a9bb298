//! A real Redis Cluster on loopback, and the steps by which an operator reshapes one.

use std::ops::Deref;

use super::{Port, Redis, eventually};

const SLOTS: usize = 16384;

/// A short timeout makes gossip quick.
const CONFIG: &str = "cluster-enabled yes\ncluster-node-timeout 1000\ncluster-allow-replica-migration no";

/// A server in cluster mode. It refuses commands for its first two seconds, so start spare ones early.
pub struct Node {
    pub redis: Redis,
    pub id: String,
    bus: Port,
}

impl Node {
    pub fn start() -> Self {
        Self::start_on(Port::reserve(), "")
    }

    pub fn start_on(port: Port, config: &str) -> Self {
        let (bus, host) = (Port::reserve(), port.address().ip());
        let own = format!("cluster-port {}\ncluster-announce-ip {host}", bus.number());
        let redis = Redis::start_on(port, &format!("{CONFIG}\n{own}\n{config}"));
        Self { id: redis.call("CLUSTER MYID").text(), redis, bus }
    }

    /// It comes back with its id and its slots, and without its keys.
    pub fn restart(self, outage: impl FnOnce()) -> Self {
        Self { redis: self.redis.restart(outage), ..self }
    }

    pub fn is_master(&self) -> bool {
        self.info("role") == "master"
    }

    /// Each node's id, master and slots as this one sees them, or nothing while it refuses commands.
    fn view(&self) -> Option<Vec<String>> {
        let info = self.call("CLUSTER INFO");
        let describe = |line: &str| {
            let fields: Vec<_> = line.split(' ').filter(|field| !field.starts_with('[')).collect();
            format!("{} {} {:?}", fields[0], fields[3], &fields[8..])
        };
        let mut view: Vec<_> = self.call("CLUSTER NODES").text().lines().map(describe).collect();
        view.sort();
        view.extend(info.field("cluster_current_epoch"));
        (info.field("cluster_state")? == "ok").then_some(view)
    }
}

impl Deref for Node {
    type Target = Redis;

    fn deref(&self) -> &Redis {
        &self.redis
    }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
}

impl Cluster {
    /// Three masters.
    pub fn start() -> Self {
        Self::form([(); 3].map(|()| Node::start()))
    }

    /// Shares the slots evenly, in order.
    pub fn form<const N: usize>(masters: [Node; N]) -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (index, node) in masters.into_iter().enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            node.run(&format!("CLUSTER ADDSLOTSRANGE {} {}", index * SLOTS / N, (index + 1) * SLOTS / N - 1));
            cluster.meet(node);
        }
        cluster.settle();
        cluster
    }

    /// Adds a master without slots, and returns its index.
    pub fn add_master(&mut self, node: Node) -> usize {
        self.meet(node);
        self.settle();
        self.nodes.len() - 1
    }

    /// It is promoted only if a test asks for that, however slow the machine.
    pub fn add_replica(&mut self, node: Node, master: usize) -> usize {
        node.run("CONFIG SET cluster-replica-no-failover yes");
        self.meet(node);
        let (replica, command) = (self.nodes.len() - 1, format!("CLUSTER REPLICATE {}", self.nodes[master].id));
        eventually("the replica knows its master", || self.nodes[replica].call(&command) == "OK");
        self.nodes[replica].await_synced();
        // CLUSTER SLOTS omits a replica until gossip says that it has received something.
        self.nodes[master].run("CONFIG SET repl-ping-replica-period 1");
        let is_listed = |node: &Node| node.call("CLUSTER SLOTS").to_string().contains(&self.nodes[replica].id);
        eventually("every node lists the replica", || self.nodes.iter().all(is_listed));
        self.settle();
        replica
    }

    fn meet(&mut self, node: Node) {
        self.run_on_all("CONFIG SET cluster-node-timeout 1000");
        let address = node.port.address();
        self.run_on_all(&format!("CLUSTER MEET {} {} {}", address.ip(), address.port(), node.bus.number()));
        self.nodes.push(node);
    }

    /// Waits for agreement, then lengthens the timeout so that a starved node is not taken for a dead one.
    fn settle(&self) {
        self.await_agreement();
        self.run_on_all("CONFIG SET cluster-node-timeout 15000");
    }

    #[track_caller]
    pub fn await_agreement(&self) {
        eventually("the nodes agree", || {
            let first = self.nodes[0].view();
            first.is_some() && self.nodes[1..].iter().all(|node| node.view() == first)
        });
    }

    #[track_caller]
    pub fn run_on_all(&self, commands: &str) {
        self.nodes.iter().for_each(|node| node.run(commands));
    }

    pub fn seed(&self) -> &Port {
        &self.nodes[0].port
    }

    /// How often a command, named in lower case, has run on all nodes together.
    pub fn calls(&self, command: &str) -> u64 {
        self.nodes.iter().map(|node| node.calls(command)).sum()
    }

    /// The node that serves a key whose slot is not being moved.
    #[track_caller]
    pub fn owner(&self, key: &str) -> &Node {
        self.nodes.iter().find(|node| !node.call(["TYPE", key]).is_error("")).expect("a node serves the key")
    }

    /// Starts to move the slot of `key` between two nodes, given by index.
    pub fn migration(&self, key: &str, from: usize, to: usize) -> Migration<'_> {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let slot = source.call(["CLUSTER", "KEYSLOT", key]).int();
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", source.id));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", target.id));
        Migration { cluster: self, source, target, slot }
    }
}

pub struct Migration<'a> {
    cluster: &'a Cluster,
    source: &'a Node,
    target: &'a Node,
    slot: i64,
}

impl Migration<'_> {
    pub fn move_key(&self, key: &str) {
        self.source.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 15000", self.target.port.number()));
    }

    /// Moves the remaining keys one at a time, and hands the slot over.
    pub fn finish(self) {
        while let [key] = &self.source.call(format!("CLUSTER GETKEYSINSLOT {} 1", self.slot)).items()[..] {
            self.move_key(&key.text());
        }
        for node in [self.target, self.source] {
            node.run(&format!("CLUSTER SETSLOT {} NODE {}", self.slot, self.target.id));
        }
        self.cluster.await_agreement();
    }
}
