//! The threads that serve clients. A client stays on one, so its task never moves between cores.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::{Builder, Handle};

use crate::clock::Time;
use crate::engine::Shared;

pub struct Workers {
    runtimes: Vec<Handle>,
    clients: AtomicU64,
}

impl Workers {
    /// The threads end with the process.
    pub fn start(count: usize, shared: &Arc<Shared>) -> Result<Self> {
        let start = |index| {
            let runtime = Builder::new_current_thread().enable_all().on_thread_park(gather(shared.clone())).build()?;
            let handle = runtime.handle().clone();
            let run = move || runtime.block_on(return_memory());
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(run)?;
            Ok(handle)
        };
        Ok(Self { runtimes: (0..count).map(start).collect::<Result<_>>()?, clients: AtomicU64::new(0) })
    }

    /// The one that also runs the links and the listeners.
    pub fn first(&self) -> &Handle {
        &self.runtimes[0]
    }

    /// Numbers a new client, and gives it the next worker in turn.
    pub fn assign(&self) -> (u64, &Handle) {
        let number = self.clients.fetch_add(1, Ordering::Relaxed);
        (number, &self.runtimes[number as usize % self.runtimes.len()])
    }
}

/// What a worker does when it runs out of work, before it looks at its sockets.
fn gather(shared: Arc<Shared>) -> impl Fn() {
    let looked = AtomicU64::new(0);
    move || {
        let engine = shared.lock();
        let (pause, now) = (engine.pause_after(Time(looked.load(Ordering::Relaxed))), engine.now());
        drop(engine);
        looked.store((now + pause).0, Ordering::Relaxed);
        std::thread::sleep(pause);
    }
}

/// The allocator returns a thread's free memory only while that thread allocates, which an idle one never does.
async fn return_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        mimalloc::collect(false);
    }
}
