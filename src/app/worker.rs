//! Wires the worker, `nearcache sync`, to its admin port and to signals.

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::reload;
use crate::config::{Config, Flags};
use crate::origin::Origin;
use crate::{admin, engine, sync};

/// Works until SIGTERM or SIGINT.
pub async fn run(config: Config, flags: Flags) -> Result<()> {
    let (hangup, loaded) = (signal(SignalKind::hangup())?, reload::contents(&flags, &config));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let address = config.admin.address;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let (origin, (ready, is_ready)) = (Origin::start(config)?, watch::channel(false));
    let shared = origin.redis.0.clone();
    tokio::spawn(reload::watch(shared.clone(), flags, hangup, loaded));
    tokio::spawn(admin::serve(listener, shared.clone(), is_ready));
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    sync::run(origin.clone(), ready, stop).await?;
    engine::finish_errands(&shared, origin.config().shutdown.grace).await;
    Ok(())
}
