//! Reloads the hottest keys shortly before they expire, so that their readers never meet a miss.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::{self, StreamExt};

use super::Origin;
use super::record::Existing;
use crate::config::Mapping;
use crate::engine::lease::Attempt;
use crate::resp::{self, OwnedRequest};

const PERIOD: Duration = Duration::from_millis(500);
/// Reads a second, in this sidecar.
const HOT: f64 = 5.0;
const AT_ONCE: usize = 4;

/// Runs for as long as the sidecar does.
pub async fn run(origin: Arc<Origin>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        if origin.config().database.url.is_some()
            && let Err(error) = Box::pin(refresh_due(&origin)).await
        {
            tracing::debug!("cannot reload hot keys: {error:#}");
        }
    }
}

/// The last tenth of a key's life, and long enough for a few rounds to fall within it.
fn window(mapping: &Mapping) -> Duration {
    (mapping.ttl / 10).max(4 * PERIOD).min(mapping.ttl / 2)
}

async fn refresh_due(origin: &Origin) -> Result<()> {
    let database = origin.config().upstream.url.database;
    let mut hot = origin.redis.0.lock().hot_keys();
    hot.retain(|row| row.amount >= HOT && row.login.database == database);
    let reads = |mapping: &Arc<Mapping>| mapping.read.is_some();
    let hot: Vec<_> =
        hot.into_iter().filter_map(|row| Some((origin.mapping(&row.key).filter(reads)?, row.key))).collect();
    let ttls: Vec<_> = hot.iter().map(|(_, key)| OwnedRequest::of(&[b"PTTL", key])).collect();
    let mut due = Vec::new();
    for ((mapping, key), ttl) in hot.iter().zip(origin.redis.pipeline(&ttls).await?) {
        if resp::integer(&ttl).is_some_and(|ttl| (0..window(mapping).as_millis() as i64).contains(&ttl)) {
            due.push(refresh(origin, mapping, key));
        }
    }
    stream::iter(due).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

async fn refresh(origin: &Origin, mapping: &Mapping, key: &[u8]) -> Result<()> {
    if let Attempt::Granted(lease) = origin.try_lease(key, window(mapping)).await? {
        origin.fill(mapping, key, lease, Existing::Replace).await?;
        origin.metrics().refreshes.inc();
    }
    Ok(())
}
