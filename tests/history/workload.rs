//! The clients of the sidecars. Most pipelines only read, so that most reads can hit.

use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::Relaxed;

use crate::deployment::{Addresses, SIDECARS};
use crate::record::{Action, Class, Key, Operation, Outcome, Round};
use crate::support::{Client, Reply, Request, sleep_ms};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Plain,
    /// In RESP3.
    OtherUser,
    OtherDatabase,
    /// It reads one key, so it goes on hitting while a silent link holds the others up.
    Poller,
}

/// The clients of each sidecar.
const ROLES: [Role; 4] = [Role::Plain, Role::OtherUser, Role::OtherDatabase, Role::Poller];
pub const CLIENTS: usize = ROLES.len() * SIDECARS;

#[derive(Clone, Copy)]
pub struct Pace {
    /// The longest pipeline, and the longest rest after one.
    pub depth: usize,
    pub rest_ms: u64,
}

/// An action, its commands on the wire, and how many they are. The last one's reply is its outcome.
type Step = (Action, Vec<u8>, usize);

pub fn connect(address: SocketAddr, setup: &str) -> Option<Client> {
    let stream = TcpStream::connect(address).ok()?;
    stream.set_nodelay(true).ok()?;
    let mut client = Client::over(stream);
    client.try_call(setup).filter(|reply| !reply.is_error("")).map(|_| client)
}

pub fn outcome(reply: Option<&Reply>) -> Outcome {
    let Some(reply) = reply else { return Outcome::Unknown };
    match reply.raw() {
        b"$-1\r\n" | b"*-1\r\n" | b"_\r\n" => Outcome::Nil,
        [b'$' | b':', ..] => Outcome::Number(reply.int() as u64),
        [b'-', ..] => Outcome::Unknown,
        [b'*', ..] if reply.items().iter().any(|item| item.is_error("")) => Outcome::Unknown,
        _ => Outcome::Done,
    }
}

fn draw_other_than_a_read(round: &Round, client: usize, key: Key) -> Step {
    let ((value, set), name) = (round.set(key), |what| round.name(key.tag, format_args!("{what}")));
    let write = |coordinates| Action::Write { key, value, coordinates };
    match fastrand::u8(..8) {
        0 => {
            // Redis can't route an undeclared key of a slot that is moving.
            let declared = if key.tag == 0 { name("other") } else { set[1].clone() };
            let script = ["EVAL", "return redis.call(unpack(ARGV))", "1", &declared].map(String::from);
            (write(true), [&script, &set[..]].concat().encode(), 1)
        }
        1 => (write(true), ["MULTI".encode(), set.encode(), "EXEC".encode()].concat(), 3),
        2 => (Action::Take, ["SET", &name("lock"), "1", "NX", "PX", "1"].encode(), 1),
        3 => (
            Action::Take,
            [["RPUSH", &name("jobs"), "1"].encode(), ["BLPOP", &name("jobs"), "0.01"].encode()].concat(),
            2,
        ),
        4 => (Action::Count, ["INCR", &round.name(client % 3, client)].encode(), 1),
        _ => (write(false), set.encode(), 1),
    }
}

pub fn run(round: &Round, addresses: &Addresses, client: usize, pace: Pace) -> Vec<Operation> {
    let (sidecar, role) = (client / ROLES.len(), ROLES[client % ROLES.len()]);
    let database = if role == Role::OtherDatabase { round.databases - 1 } else { 0 };
    let setup = if role == Role::OtherUser { "HELLO 3 AUTH app secret".into() } else { format!("SELECT {database}") };
    let mut keys = Key::all(database);
    if role == Role::Poller {
        keys = vec![Key { database, tag: 0, class: [Class::Coordinated, Class::Bounded][fastrand::usize(..2)] }];
    }
    // Nothing but the clock makes the last sidecar doubt its entries.
    let writes = role != Role::Poller && sidecar < SIDECARS - 1;
    let reads: Vec<Step> =
        keys.iter().map(|&key| (Action::Read(key), ["GET", &round.name(key.tag, key.class)].encode(), 1)).collect();
    let (mut connection, mut operations) = (None, Vec::new());
    while !round.is_over() {
        sleep_ms(fastrand::u64(..=pace.rest_ms));
        if connection.is_none() {
            let address = addresses.sidecars.lock()[sidecar];
            connection = connect(address, &setup);
        }
        let Some(open) = &mut connection else { continue };
        let mut steps: Vec<_> =
            (0..fastrand::usize(1..=pace.depth)).map(|_| &reads[fastrand::usize(..reads.len())]).collect();
        let other = (writes && fastrand::u8(..5) == 0)
            .then(|| draw_other_than_a_read(round, client, keys[fastrand::usize(..keys.len())]));
        other.iter().for_each(|other| steps.insert(fastrand::usize(..=steps.len()), other));
        let (first, mut bytes, mut start) = (operations.len(), Vec::new(), 0);
        for &(action, ref commands, _) in steps.iter().copied() {
            start = round.now().max(start + 1);
            operations.push(Operation {
                sidecar: Some(sidecar),
                client,
                action,
                outcome: Outcome::Unknown,
                start,
                end: 0,
            });
            bytes.extend_from_slice(commands);
        }
        let mut is_open = open.write(&bytes).is_ok();
        for (operation, step) in operations[first..].iter_mut().zip(steps) {
            for _ in 0..step.2 {
                let reply = if is_open { open.try_read() } else { None };
                (is_open, operation.outcome) = (reply.is_some(), outcome(reply.as_ref()));
            }
            operation.end = round.now();
        }
        if operations[first..].iter().all(|operation| operation.outcome != Outcome::Unknown) {
            round.progress[client].fetch_add(1, Relaxed);
        }
        connection.take_if(|_| !is_open);
    }
    operations
}
