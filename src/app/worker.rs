//! Wires the worker, `nearcache sync`, to its admin port and to signals.

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::config::Config;
use crate::origin::Origin;
use crate::{admin, sync};

/// Works until SIGTERM or SIGINT.
pub async fn run(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let address = config.admin.address;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let (origin, (ready, is_ready)) = (Origin::start(config)?, watch::channel(false));
    // The worker never reloads, so the settings that it started with stay the valid ones.
    origin.redis.0.metrics.config_valid.set(1);
    tokio::spawn(admin::serve(listener, origin.redis.0.clone(), is_ready));
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    sync::run(origin, ready, stop).await
}
