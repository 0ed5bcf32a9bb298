//! Reads, writes, direct updates and kills at random. Afterwards every cached key equals its row.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use crate::rig::*;
use crate::support::{eventually, sleep_ms};

const ROWS: u32 = 12;

fn run(parts: &[&str], updates_directly: bool) {
    let rig = Rig::new(&[&["timeout = '1s'\n", USERS, WRITE], parts].concat());
    let has_worker = !parts.is_empty();
    let (proxies, done) = ([(); 2].map(|()| RwLock::new(rig.proxy())), AtomicBool::new(false));
    let mut worker = has_worker.then(|| rig.worker());
    let answered: u32 = std::thread::scope(|scope| {
        let (rig, proxies, done) = (&rig, &proxies, &done);
        let load = |seed: u64| {
            let (mut random, proxy, mut answered) = (fastrand::Rng::with_seed(seed), &proxies[seed as usize % 2], 0);
            let mut client = proxy.read().client();
            while !done.load(Ordering::Relaxed) {
                let (id, value) = (random.u32(1..=ROWS), random.u32(..));
                let reply = match random.u8(..10) {
                    0 if updates_directly => {
                        rig.db.sql(&format!("UPDATE users SET name = '{value}' WHERE id = {id}"));
                        continue;
                    }
                    1 => Some(rig.redis.call(format!("DEL user:{id}"))),
                    2..5 => client.try_call(format!("SET user:{id} {value}")),
                    _ => client.try_call(format!("GET user:{id}")),
                };
                match reply {
                    Some(reply) => answered += u32::from(!reply.is_error("")),
                    None => client = proxy.read().client(),
                }
                sleep_ms(1);
            }
            answered
        };
        let loads: Vec<_> = (0..6).map(|seed| scope.spawn(move || load(seed))).collect();
        let mut random = fastrand::Rng::with_seed(99);
        for _ in 0..10 {
            sleep_ms(random.u64(100..500));
            match random.usize(..3) {
                2 if has_worker => worker = Some(rig.standby()),
                victim => *proxies[victim % 2].write() = rig.proxy(),
            }
        }
        done.store(true, Ordering::Relaxed);
        loads.into_iter().map(|load| load.join().unwrap()).sum()
    });
    assert!(answered > 100, "only {answered} commands were answered");
    eventually("the journal is empty", || rig.redis.call("XLEN nearcache:{default}:journal").int() == 0);
    let rows = rig.db.sql(&format!("SELECT name FROM users WHERE id <= {ROWS} ORDER BY id"));
    assert!(!rows.contains('n'), "some row was never written: {rows}");
    for proxy in &proxies {
        let proxy = proxy.read();
        let mut client = proxy.client();
        for (id, row) in (1..).zip(rows.lines()) {
            crate::support::await_reply(&mut client, &format!("GET user:{id}"), row);
        }
    }
    drop(worker);
}

#[test]
fn with_write_through_alone() {
    run(&[], false);
}

#[test]
fn with_write_through_and_the_binlog() {
    run(&[TABLE, KEYS], true);
}

#[test]
fn with_write_behind() {
    run(&[BEHIND], false);
}
