//! Read-through: one caller in the fleet loads a missing key, and the others wait for it.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::time::Instant;

use super::Origin;
use super::filter::Filter;
use super::record::{Existing, Stored};
use crate::config::{Mapping, WriteMode};
use crate::engine::lease::{Attempt, Lease};

const JOURNAL: &str = "journal";
/// The database may yet refuse or alter a value from the journal, and the worker may die before it deletes the key.
const JOURNALLED_TTL: Duration = Duration::from_secs(1);

pub(super) struct Filled {
    value: Option<Bytes>,
    /// There was a value, and Redis took it.
    is_stored: bool,
}

impl Origin {
    /// What a key that Redis lacked reads as.
    pub async fn load(&self, mapping: &Mapping, key: &[u8]) -> Result<Option<Bytes>> {
        let count = |outcome| self.metrics().reads.with_label_values(&[outcome]).inc();
        let (deadline, mut may_filter) = (Instant::now() + 2 * self.lease_time(key), mapping.filter_keys.is_some());
        while Instant::now() < deadline {
            if let Some(known) = self.peek(key).await? {
                count(if known.is_some() { "waited" } else { "remembered" });
                return Ok(known);
            }
            // The journal comes first, since a write leaves it only after it has entered the filter.
            if std::mem::take(&mut may_filter)
                && self.journalled(mapping, key).await?.is_none()
                && !Filter::new(&self.redis, mapping).may_hold(key).await?
            {
                count("filtered");
                return Ok(None);
            }
            match self.try_lease(key, Duration::ZERO).await? {
                // Another load may have found no row just before.
                Attempt::Granted(lease) if self.peek(key).await?.is_none() => {
                    return Ok(self.fill(mapping, key, lease, Existing::Keep).await?.value);
                }
                // The watch began after the last look, so look once more.
                Attempt::Busy(_, left, mut watch) if self.peek(key).await?.is_none() => watch.changed(left).await,
                _ => {}
            }
        }
        self.read(mapping, key).await
    }

    /// Loads a key if it is missing and nobody else is loading it. Returns whether it did.
    pub async fn warm(&self, mapping: &Mapping, key: &[u8]) -> Result<bool> {
        let Attempt::Granted(lease) = self.try_lease(key, Duration::ZERO).await? else { return Ok(false) };
        Ok(self.fill(mapping, key, lease, Existing::Keep).await?.is_stored)
    }

    pub(super) async fn fill(&self, mapping: &Mapping, key: &[u8], lease: Lease, existing: Existing) -> Result<Filled> {
        let (value, source) = match self.latest(mapping, key).await {
            Ok(found) => found,
            Err(error) => {
                self.release(key, lease).await;
                return Err(error);
            }
        };
        let ttl = if source == JOURNAL { JOURNALLED_TTL } else { self.ttl(mapping, key, value.is_some()) };
        let (stored, metrics) = (self.store(key, lease, value.as_deref(), ttl, existing).await, &self.redis.0.metrics);
        match stored {
            Ok(Stored::Yes) => metrics.redis_backfills.inc_by(value.is_some().into()),
            Ok(Stored::No | Stored::Seized) => metrics.guards.refused_backfills.inc(),
            Err(_) => self.release(key, lease).await,
        }
        Ok(Filled { is_stored: value.is_some() && matches!(stored, Ok(Stored::Yes)), value })
    }

    /// What a key reads as, without Redis's copy.
    pub async fn read(&self, mapping: &Mapping, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.latest(mapping, key).await?.0)
    }

    /// The key's latest write if the database has yet to get it, or else what the database has, and which it was.
    async fn latest(&self, mapping: &Mapping, key: &[u8]) -> Result<(Option<Bytes>, &'static str)> {
        let (value, source) = match self.journalled(mapping, key).await? {
            Some(value) => (value, JOURNAL),
            None => match self.database().read(mapping, key).await.context("the database")? {
                Some(value) => (Some(value.into()), "loaded"),
                None => (None, "absent"),
            },
        };
        self.metrics().reads.with_label_values(&[source]).inc();
        Ok((value, source))
    }

    async fn journalled(&self, mapping: &Mapping, key: &[u8]) -> Result<Option<Option<Bytes>>> {
        if mapping.write_mode != Some(WriteMode::Behind) {
            return Ok(None);
        }
        Ok(self.journal()?.latest(key).await.context("the journal")?.map(|write| write.value))
    }
}
