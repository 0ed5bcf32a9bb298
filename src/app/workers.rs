//! The threads that serve clients. A client stays on one, so its task never moves between cores.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::{Builder, Handle};

pub struct Workers {
    runtimes: Vec<Handle>,
    clients: AtomicU64,
}

impl Workers {
    /// The threads end with the process.
    pub fn start(count: usize) -> Result<Self> {
        let start = |index| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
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

/// The allocator returns a thread's free memory only while that thread allocates, which an idle one never does.
async fn return_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        mimalloc::collect(false);
    }
}
