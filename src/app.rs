//! Wires a sidecar together, runs it, and stops it in order.
//! The main thread serves signals and the admin port. Each worker is a thread with its own clients.

mod listener;
mod reload;
pub mod sync;
mod warm;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{info, warn};

use self::listener::Listener;
use self::workers::Workers;
use crate::admin;
use crate::clock::Time;
use crate::config::{Config, Flags};
use crate::engine::{self, Shared};
use crate::metrics::Metrics;
use crate::origin::{self, Origin};
use crate::upstream::Dialer;

/// Serves until SIGTERM or SIGINT.
pub async fn run(config: Config, flags: Flags) -> Result<()> {
    let (hangup, loaded) = (signal(SignalKind::hangup())?, reload::contents(&flags, &config));
    let stop = stop_signal()?;
    raise_file_limit();
    let metrics = Arc::new(Metrics::default());
    let dialer = Dialer::new(&config.upstream, metrics.clone())?;
    let admin = bind_admin(&config).await?;
    let listeners = config.listen.addresses.iter().map(Listener::bind).collect::<Result<Vec<_>>>()?;
    let addresses = config.listen.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    info!(listen = addresses, admin = %config.admin.address, upstream = %config.upstream.url, workers = config.workers, "serving");

    let (worker_count, shared) = (config.workers, Shared::new(config, dialer, metrics.clone(), Time::now));
    let workers = Arc::new(Workers::start(worker_count, &shared)?);
    let (ready, is_ready) = watch::channel(false);
    workers.first().spawn(engine::run(shared.clone()));
    let origin = Origin::new(shared.clone());
    workers.first().spawn(origin::refresh::run(origin.clone()));
    let accept =
        |listener: Listener| workers.first().spawn(listener.accept(shared.clone(), origin.clone(), workers.clone()));
    let accepting: Vec<_> = listeners.into_iter().map(accept).collect();
    tokio::spawn(admin::serve(admin, shared.clone(), is_ready));

    tokio::spawn(reload::watch(shared.clone(), flags, hangup, loaded));
    let start = async {
        warm::start(&shared).await;
        ready.send_replace(true);
        warm::keep_saving(shared.clone()).await;
    };

    tokio::select! {
        () = start => {}
        () = stop => {}
    }
    info!("stopping");
    ready.send_replace(false);
    for task in accepting {
        task.abort();
        _ = task.await;
    }
    warm::save(&shared);
    shared.lock().drain();
    let grace = shared.lock().config().shutdown.grace;
    let stopping_since = tokio::time::Instant::now();
    let drained = async {
        while metrics.connections.get() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    if tokio::time::timeout(grace, drained).await.is_err() {
        warn!(clients = metrics.connections.get(), "closing the clients that were still busy");
    }
    engine::finish_errands(&shared, grace.saturating_sub(stopping_since.elapsed())).await;
    Ok(())
}

/// Ends at the first SIGTERM or SIGINT after this call.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn bind_admin(config: &Config) -> Result<TcpListener> {
    let address = config.admin.address;
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// The usual soft limit of 1,024 files is far below `limits.connections`.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}
