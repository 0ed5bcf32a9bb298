//! Writers that pass no sidecar, and follow a Cluster's redirects by themselves.

use std::collections::HashMap;
use std::net::SocketAddr;

use crate::deployment::Addresses;
use crate::record::{Action, Key, Operation, Outcome, Round};
use crate::support::{Client, Reply, eventually, sleep_ms};
use crate::workload::{CLIENTS, connect, outcome};

struct Writer<'a> {
    round: &'a Round,
    addresses: &'a Addresses,
    database: usize,
    connections: HashMap<SocketAddr, Client>,
    operations: Vec<Operation>,
}

impl<'a> Writer<'a> {
    fn new(round: &'a Round, addresses: &'a Addresses, database: usize) -> Self {
        Self { round, addresses, database, connections: HashMap::new(), operations: Vec::new() }
    }

    /// Returns whether the write was acknowledged.
    fn write(&mut self, key: Key) -> bool {
        let ((value, set), start) = (self.round.set(key), self.round.now());
        let (outcome, action) = (outcome(self.call(&set).as_ref()), Action::Write { key, value, coordinates: false });
        let (client, end) = (CLIENTS + self.database, self.round.now());
        self.operations.push(Operation { sidecar: None, client, action, outcome, start, end });
        outcome == Outcome::Done
    }

    fn call(&mut self, command: &[String]) -> Option<Reply> {
        let (mut address, mut asks) = (*self.addresses.master.lock(), false);
        for _ in 0..4 {
            let known = self.connections.remove(&address);
            let mut client = known.or_else(|| connect(address, &format!("SELECT {}", self.database)))?;
            if asks {
                client.try_call("ASKING")?;
            }
            let reply = client.try_call(command)?;
            self.connections.insert(address, client);
            asks = reply.is_error("ASK ");
            if !asks && !reply.is_error("MOVED ") {
                return Some(reply);
            }
            address = reply.text().rsplit(' ').next()?.parse().unwrap();
        }
        None
    }
}

/// Gives every key its first value.
pub fn prepare(round: &Round, addresses: &Addresses) -> Vec<Operation> {
    let fill = |database| {
        let mut writer = Writer::new(round, addresses, database);
        Key::all(database).into_iter().for_each(|key| eventually("a key is written", || writer.write(key)));
        writer.operations
    };
    (0..round.databases).flat_map(fill).collect()
}

pub fn run(round: &Round, addresses: &Addresses, database: usize) -> Vec<Operation> {
    let (mut writer, keys) = (Writer::new(round, addresses, database), Key::all(database));
    while !round.is_over() {
        writer.write(keys[fastrand::usize(..keys.len())]);
        sleep_ms(fastrand::u64(..30));
    }
    writer.operations
}
