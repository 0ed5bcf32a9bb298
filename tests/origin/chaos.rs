//! Rounds of random reads, writes, evictions and direct updates, each ended by killing a process in mid-work.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;

use crate::rig::*;
use crate::support::{Client, Proxy, await_reply, eventually, sleep_ms};

const ROWS: u32 = 12;
const CLIENTS: usize = 6;

/// What a run did.
#[derive(Default)]
pub struct Tally {
    pub commands: u64,
    /// How often a key was found in Redis, and so compared with its row.
    pub compared: u64,
}

/// `settings` follow a rule that reads and writes. Panics unless every cached key equals its row after each round.
pub fn run(settings: &[&str], seed: u64, rounds: u32) -> Tally {
    let rig = Rig::new(&[&["timeout = '1s'\n", USERS, WRITE], settings].concat());
    let (mut random, mut tally) = (Rng::with_seed(seed), Tally::default());
    let mut processes = vec![rig.proxy(), rig.proxy()];
    processes.extend((!settings.is_empty()).then(|| rig.worker()));
    for _ in 0..rounds {
        let (victim, is_over) = (random.usize(..processes.len()), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let loads = Vec::from_iter((0..CLIENTS).map(|index| {
                let (client, random) = (processes[index % 2].client(), random.fork());
                scope.spawn(|| load(&rig, client, random, &is_over))
            }));
            sleep_ms(random.u64(100..400));
            // Nothing follows the kill that could cover up what it left behind.
            is_over.store(true, Ordering::Relaxed);
            drop(processes.remove(victim));
            tally.commands += loads.into_iter().map(|load| load.join().unwrap()).sum::<u64>();
        });
        processes.insert(victim, if victim < 2 { rig.proxy() } else { rig.standby() });
        tally.compared += compare(&rig, &processes[..2]);
    }
    tally
}

/// Returns how many commands a sidecar answered without an error.
fn load(rig: &Rig, mut client: Client, mut random: Rng, is_over: &AtomicBool) -> u64 {
    let mut answered = 0;
    while !is_over.load(Ordering::Relaxed) {
        let (id, value) = (random.u32(1..=ROWS), random.u32(..));
        let command = match random.u8(..10) {
            0 if rig.config.contains(TABLE) => {
                rig.db.sql(&format!("UPDATE users SET name = '{value}' WHERE id = {id}"));
                continue;
            }
            1 => {
                rig.redis.call(format!("DEL user:{id}"));
                continue;
            }
            2..5 => format!("SET user:{id} {value}"),
            _ => format!("GET user:{id}"),
        };
        let Some(reply) = client.try_call(command) else { break };
        answered += u64::from(!reply.is_error(""));
    }
    answered
}

/// Keys live for an hour, so none becomes right by expiring.
fn compare(rig: &Rig, sidecars: &[Proxy]) -> u64 {
    eventually("the journal is empty", || rig.redis.call("XLEN nearcache:{default}:journal").int() == 0);
    // The lock waits for a commit that a dead process had begun.
    let rows = rig.db.sql(&format!("SELECT name FROM users WHERE id <= {ROWS} ORDER BY id FOR UPDATE"));
    let mut compared = 0;
    for (id, row) in (1..).zip(rows.lines()) {
        let read = format!("GET user:{id}");
        eventually(&format!("Redis holds no old user:{id}"), || {
            let cached = rig.redis.call(&read);
            compared += u64::from(cached == row);
            cached == row || cached.raw() == b"$-1\r\n"
        });
        sidecars.iter().for_each(|sidecar| await_reply(&mut sidecar.client(), &read, row));
    }
    compared
}
