//! How long after an UPDATE is sent a sidecar that holds the old row answers with the new one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crate::rig::{KEYS, Rig, TABLE, USERS};
use crate::support::{DEADLINE, Proxy};

/// Between two changes of the background.
const STEP: Duration = Duration::from_millis(1);
/// The rows up to this one are timed, and the background changes the rest.
const TIMED_ROWS: u64 = 100;

pub fn report(seconds: u64) {
    let rig = Rig::new(&[USERS, TABLE, KEYS]);
    let (_worker, proxy, is_over) = (rig.worker(), rig.proxy(), AtomicBool::new(false));
    let started = Instant::now();
    let (changes, mut delays) = scope(|scope| {
        let background = scope.spawn(|| change_rows(&rig, &is_over));
        let samples = (0..).take_while(|_| started.elapsed().as_secs() < seconds);
        let delays: Vec<_> = samples.map(|number| time_one(&rig, &proxy, number)).collect();
        is_over.store(true, Ordering::Relaxed);
        (background.join().unwrap(), delays)
    });
    delays.sort();
    let [median, p99, most] = [50, 99, 100].map(|percent| delays[(delays.len() - 1) * percent / 100]);
    let (rate, timed) = (f64::from(changes) / started.elapsed().as_secs_f64(), delays.len());
    println!("freshness, beside {rate:.0} commits a second: median {median:.1?}, p99 {p99:.1?}, at most {most:.1?}");
    println!("  of {timed} timed updates on {}", rig.db.sql("SELECT VERSION()"));
}

/// Each change is a transaction of its own. Returns how many there were.
fn change_rows(rig: &Rig, is_over: &AtomicBool) -> u32 {
    let (mut session, started, mut count) = (rig.db.session(), Instant::now(), 0);
    while !is_over.load(Ordering::Relaxed) {
        count += 1;
        session
            .sql(&format!("UPDATE users SET name = '{count}' WHERE id = {}", TIMED_ROWS + 1 + u64::from(count % 100)));
        sleep((STEP * count).saturating_sub(started.elapsed()));
    }
    count
}

fn time_one(rig: &Rig, proxy: &Proxy, number: u64) -> Duration {
    let (id, value, mut client) = (1 + number % TIMED_ROWS, number.to_string(), proxy.client());
    let read = format!("GET user:{id}");
    proxy.warm(&mut client, &read);
    let started = Instant::now();
    rig.db.sql(&format!("UPDATE users SET name = '{value}' WHERE id = {id}"));
    while client.call(&read) != &*value {
        assert!(started.elapsed() < DEADLINE, "the update never showed");
        sleep(STEP / 5);
    }
    started.elapsed()
}
