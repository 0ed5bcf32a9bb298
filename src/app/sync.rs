//! Wires the worker, `nearcache sync`, to its admin port and to signals.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::{bind_admin, reload, stop_signal};
use crate::config::{Config, Flags};
use crate::origin::Origin;
use crate::{admin, engine, sync};

/// Works until SIGTERM or SIGINT.
pub async fn run(config: Config, flags: Flags) -> Result<()> {
    let (hangup, loaded) = (signal(SignalKind::hangup())?, reload::contents(&flags, &config));
    let stop = stop_signal()?;
    let listener = bind_admin(&config).await?;
    let (origin, (ready, is_ready)) = (Origin::start(config)?, watch::channel(false));
    let shared = origin.redis.0.clone();
    tokio::spawn(reload::watch(shared.clone(), flags, hangup, loaded));
    tokio::spawn(admin::serve(listener, shared.clone(), is_ready));
    sync::run(origin.clone(), ready, stop).await?;
    engine::finish_errands(&shared, origin.config().shutdown.grace).await;
    Ok(())
}
