//! Write-through and write-behind. Both seize the key before the write takes effect, and store it afterwards unless
//! something came between; then they delete it instead, since the order of the two is unknown.

use anyhow::{Context, anyhow};
use tokio::time::timeout;

use super::filter::Filter;
use super::record::{Existing, Stored};
use super::redis::Unanswered;
use super::sql::Fault;
use super::{MAX_VALUE, Origin};
use crate::config::{Mapping, WriteMode};
use crate::engine::lease::Lease;

pub enum WriteError {
    /// The write has not taken effect.
    Refused(anyhow::Error),
    /// It may have.
    Unknown,
}

impl From<anyhow::Error> for WriteError {
    fn from(error: anyhow::Error) -> Self {
        Self::Refused(error)
    }
}

impl Origin {
    /// Writes a value, or with `None` deletes.
    pub async fn write(&self, mapping: &Mapping, key: &[u8], value: Option<&[u8]>) -> Result<(), WriteError> {
        if value.is_some_and(|value| value.len() > MAX_VALUE) {
            return Err(anyhow!("the value is larger than 16 MiB").into());
        }
        match mapping.write_mode {
            Some(WriteMode::Behind) => self.write_behind(mapping, key, value).await,
            _ => self.write_through(mapping, key, value).await,
        }
    }

    async fn write_through(&self, mapping: &Mapping, key: &[u8], value: Option<&[u8]>) -> Result<(), WriteError> {
        let database = self.database();
        let mut transaction = database.begin().await.context("the database")?;
        let (rows, value) = match transaction.apply(mapping, key, value).await {
            Ok(applied) => applied,
            Err(error) => {
                transaction.abandon(&error).await;
                return Err(anyhow!(error).context("the database").into());
            }
        };
        // No row means no lock, and so no place among other writers. A cached value may be of a row that has gone.
        if rows == 0 {
            transaction.commit().await.context("the database")?;
            self.invalidate([key].into_iter()).await?;
            return Err(anyhow!("the delete changed no row of this key").into());
        }
        // The row is locked, so writers seize the key in the order of their commits.
        let seizing = async {
            if mapping.filter_keys.is_some() && value.is_some() {
                Filter::new(&self.redis, mapping).add(key).await?;
            }
            self.seize(key).await
        };
        let lease = timeout(database.config.timeout, seizing).await.context("Redis does not answer")??;
        match transaction.commit().await {
            Ok(()) => self.publish(mapping, key, lease, value.as_deref()).await,
            // The lease stays, and keeps readers from storing the old row while the commit may still happen.
            Err(error) if error.fault == Fault::Unavailable => return Err(WriteError::Unknown),
            Err(error) => {
                self.release(key, lease).await;
                return Err(anyhow!(error).context("the database").into());
            }
        }
        Ok(())
    }

    async fn write_behind(&self, mapping: &Mapping, key: &[u8], value: Option<&[u8]>) -> Result<(), WriteError> {
        let journal = self.journal()?;
        journal.ensure_safe().await?;
        let lease = self.seize(key).await?;
        match journal.append(key, value).await {
            Ok(()) => self.publish(mapping, key, lease, value).await,
            Err(error) if error.is::<Unanswered>() => return Err(WriteError::Unknown),
            Err(error) => {
                self.release(key, lease).await;
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// If Redis fails here, the key is still as it was seized: missing.
    async fn publish(&self, mapping: &Mapping, key: &[u8], lease: Lease, value: Option<&[u8]>) {
        match self.store(key, lease, value, self.ttl(mapping, key, value.is_some()), Existing::Replace).await {
            Ok(Stored::Yes) => {}
            // That writer had the row's lock after this one, and its lease is what keeps an old row out.
            Ok(Stored::Seized) if mapping.write_mode == Some(WriteMode::Through) => {}
            _ => _ = self.invalidate([key].into_iter()).await,
        }
    }
}
