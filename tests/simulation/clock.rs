//! The virtual clock: tokio's paused time, plus the suspensions that its timers don't notice.
//! Each reading is later than the one before, so a time also orders events.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// Nanoseconds.
pub type Tick = u64;
pub const MS: Tick = 1_000_000;
pub const NEVER: Tick = Tick::MAX;

thread_local! {
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
    static OFFSET: Cell<Tick> = const { Cell::new(0) };
    static LAST: Cell<Tick> = const { Cell::new(0) };
}

pub fn start() {
    START.set(Some(Instant::now()));
    OFFSET.set(1_000_000 * MS);
    LAST.set(0);
}

pub fn now() -> Tick {
    let time = OFFSET.get() + START.get().expect("the clock has started").elapsed().as_nanos() as Tick;
    LAST.set(time.max(LAST.get() + 1));
    // Paused time moves only when every task waits.
    assert!(LAST.get() < time + MS, "a task is spinning");
    LAST.get()
}

pub fn suspend(ms: u64) {
    OFFSET.set(OFFSET.get() + ms * MS);
}

/// Zero lets a few other tasks go first.
pub async fn pause(ms: u64) {
    if ms > 0 {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    } else if fastrand::bool() {
        tokio::task::yield_now().await;
    }
}
