//! What the rest of the world does to a run: faults, and writes that pass no sidecar.

use std::sync::Arc;

use crate::clock::{self, MS, pause};
use crate::plan::pick;
use crate::workload::change;
use crate::world::{DIRECT, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One connection delivers nothing for a while.
    Silence,
    Cut,
    /// A node closes all its connections, and refuses new ones for a while.
    Outage,
    /// The machine sleeps, just after a write whose invalidation is still on its way.
    Suspension,
    /// The tracking table forgets a key, and says so.
    Overflow,
    Flush,
    SlotMove,
}

impl Fault {
    pub const ALL: &[Self] = &[
        Self::Silence,
        Self::Silence,
        Self::Cut,
        Self::Outage,
        Self::Suspension,
        Self::Overflow,
        Self::Flush,
        Self::SlotMove,
        Self::SlotMove,
    ];

    /// Whether a client may get an error or lose its connection.
    pub fn interrupts(self) -> bool {
        !matches!(self, Self::Overflow | Self::Flush)
    }
}

/// About how long a client takes for a round.
fn round_ms(world: &World) -> u64 {
    1 + (world.plan.think_ms + world.plan.latency_ms) / 2
}

pub async fn inflict(world: Arc<World>) {
    while !world.plan.faults.is_empty() {
        pause(fastrand::u64(1..=12 * round_ms(&world))).await;
        let (fault, key) = (pick(&world.plan.faults), world.plan.hot_key());
        let (began, ms) = (clock::now(), fastrand::u64(1..=pick(&[30, 3 * world.plan.max_staleness_ms])));
        if fault == Fault::Suspension {
            write_once(&world);
        }
        let mut server = world.server.lock();
        let node = server.node_of(key);
        let mut lines: Vec<_> = server.sessions.iter_mut().filter(|session| session.line.is_some()).collect();
        fastrand::shuffle(&mut lines);
        match fault {
            Fault::Silence => lines.iter_mut().take(1).flat_map(|it| &mut it.line).for_each(|line| line.silence(ms)),
            Fault::Cut => lines.iter_mut().take(1).filter_map(|it| it.line.take()).for_each(|line| line.cut()),
            Fault::Outage => {
                lines
                    .iter_mut()
                    .filter(|it| it.node == node)
                    .filter_map(|it| it.line.take())
                    .for_each(|line| line.cut());
                world.state.lock().down_until[node] = began + ms.min(100) * MS;
            }
            Fault::Suspension => clock::suspend(ms),
            Fault::Overflow => server.invalidate(node, key, None),
            Fault::Flush => server.flush(),
            Fault::SlotMove if server.begin_move(key) => _ = tokio::spawn(move_slot(world.clone(), key)),
            Fault::SlotMove => continue,
        }
        world.state.lock().faults.push((fault, began..began + ms * MS));
    }
}

async fn move_slot(world: Arc<World>, key: &str) {
    let longest = pick(&[0, 20, 4000]);
    pause(fastrand::u64(..=longest)).await;
    while world.server.lock().continue_move(key) {
        pause(fastrand::u64(..=longest.min(20))).await;
    }
}

pub async fn write_directly(world: Arc<World>) {
    let rounds = pick(&[1, 4, 16]);
    loop {
        pause(fastrand::u64(1..=2 * rounds * round_ms(&world))).await;
        write_once(&world);
    }
}

pub fn write_once(world: &World) {
    let (key, id, mut server) = (world.plan.hot_key(), world.next_id(), world.server.lock());
    server.sessions[DIRECT].login.database = pick(&world.plan.clients).1.database;
    let commands = match fastrand::u8(..8) {
        0 => vec![(format!("RPUSH {{q}}jobs #{id}"), "{q}")],
        1 => vec![(format!("PUBLISH news #{id}"), "{q}")],
        _ => change(&world.plan, key, id).into_iter().map(|command| (command, key)).collect(),
    };
    for (command, key) in commands {
        (server.sessions[DIRECT].node, server.sessions[DIRECT].is_asking) = (server.node_of(key), true);
        server.execute(DIRECT, &command);
    }
}
