//! Carries the journal to the database, oldest write first, a transaction for each batch.
//! A write leaves the journal only after its commit, so a crash applies some twice and loses none.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tracing::warn;

use super::{RETRY, Term};
use crate::origin::filter::Filter;
use crate::origin::journal::Write;
use crate::origin::sql::{self, Fault};

const BATCH: usize = 128;
const POLL: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Runs for as long as the term does.
pub async fn run(term: &Term) {
    let mut pause = RETRY;
    loop {
        match drain_batch(term).await {
            Ok(0) => sleep(POLL).await,
            Ok(_) => pause = RETRY,
            Err(error) => {
                warn!("the journal waits: {error:#}");
                term.origin.metrics().journal_writes.with_label_values(&["retried"]).inc();
                sleep(pause).await;
                pause = MAX_PAUSE.min(2 * pause);
            }
        }
    }
}

/// Returns how many writes there were.
async fn drain_batch(term: &Term) -> Result<usize> {
    let writes = term.origin.journal()?.oldest(BATCH).await?;
    if writes.is_empty() {
        return Ok(0);
    }
    if commit(term, &merged(&writes)).await?.is_none() {
        finish(term, &writes, &vec![None; writes.len()]).await?;
    } else {
        // One at a time, the database's refusal falls on the write that caused it.
        for write in writes.chunks(1) {
            finish(term, write, &[commit(term, &[&write[0]]).await?]).await?;
        }
    }
    Ok(writes.len())
}

/// Leaves out each SET whose key's next write is another SET. The later takes the place of the earlier.
fn merged(writes: &[Write]) -> Vec<&Write> {
    let (mut kept, mut latest): (Vec<&Write>, HashMap<&[u8], usize>) = Default::default();
    for write in writes {
        match latest.get(&write.key[..]) {
            Some(&at) if kept[at].value.is_some() && write.value.is_some() => kept[at] = write,
            _ => {
                latest.insert(&write.key, kept.len());
                kept.push(write);
            }
        }
    }
    kept
}

/// Returns the reason if the database will never take these writes.
async fn commit(term: &Term, writes: &[&Write]) -> Result<Option<String>> {
    let database = term.origin.database();
    let refusal =
        |error: sql::Error| if error.is_final() { Ok(Some(format!("refused: {error}"))) } else { Err(error.into()) };
    let mut transaction = database.begin().await?;
    for write in writes {
        let applied = match term.origin.mapping(&write.key) {
            Some(mapping) => transaction.apply(&mapping, &write.key, write.value.as_deref()).await,
            None => Err(sql::Error::new(Fault::Rejected, "no rule of the worker has an origin for this key")),
        };
        if let Err(error) = applied {
            transaction.abandon(&error).await;
            return refusal(error);
        }
    }
    // The rows are locked by now. So if this worker still leads, a successor's writes can only come after these.
    term.lead.confirm().await?;
    transaction.commit().await.map_or_else(refusal, |()| Ok(None))
}

/// The keys are deleted, so that they are read again as the database has them.
async fn finish(term: &Term, writes: &[Write], errors: &[Option<String>]) -> Result<()> {
    let origin = &term.origin;
    for write in writes.iter().filter(|write| write.value.is_some()) {
        if let Some(mapping) = origin.mapping(&write.key).filter(|mapping| mapping.has_filter()) {
            Filter::new(&origin.redis, &mapping).add(&write.key).await?;
        }
    }
    let keys = || writes.iter().map(|write| &write.key[..]);
    origin.invalidate(keys()).await?;
    origin.journal()?.finish(writes, errors).await?;
    // A read in between has stored the journal's value again.
    origin.invalidate(keys()).await?;
    for error in errors {
        let outcome = if error.is_some() { "dead" } else { "applied" };
        origin.metrics().journal_writes.with_label_values(&[outcome]).inc();
    }
    if errors.iter().any(Option::is_some) {
        warn!("the database refused a write, which is now a dead letter");
    }
    Ok(())
}
