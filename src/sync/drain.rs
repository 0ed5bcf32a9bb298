//! Carries the journal to the database, oldest write first, a transaction for each batch.
//! A write leaves the journal only after its commit, so a crash applies some twice and loses none.

use std::collections::HashMap;
use std::slice;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{RETRY, Term};
use crate::origin::filter::Filter;
use crate::origin::journal::Write;
use crate::origin::sql::{self, Fault};

const BATCH: usize = 128;
const POLL: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// After so many failures of one query, a round stops trying it.
const MAX_FAILURES: usize = 8;
/// How long a write may fail where others succeed, before it becomes a dead letter.
const SUSPECT_FOR: Duration = Duration::from_secs(5);

/// Since when each of these writes has failed although others of its kind succeeded.
type Suspects = HashMap<Bytes, Instant>;

/// Runs for as long as the term does.
pub async fn run(term: &Term) {
    let (mut pause, mut suspects) = (RETRY, Suspects::new());
    loop {
        match round(term, &mut suspects).await {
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

/// Returns how many writes left the journal, which is none only if it is empty.
async fn round(term: &Term, suspects: &mut Suspects) -> Result<usize> {
    let writes = term.origin.journal()?.oldest(BATCH).await?;
    suspects.retain(|id, _| writes.iter().any(|write| write.id == id));
    if writes.is_empty() {
        return Ok(0);
    }
    match commit(term, &merged(&writes)).await? {
        Ok(()) => finish(term, &writes, None).await.map(|()| writes.len()),
        Err(_) => one_by_one(term, &writes, suspects).await,
    }
}

/// Lets the database's refusal fall on the write that caused it, and lets other keys pass one that fails.
async fn one_by_one(term: &Term, writes: &[Write], suspects: &mut Suspects) -> Result<usize> {
    let kind = |write: &Write| (term.config.rule_for(&write.key).map(|rule| &rule.pattern), write.value.is_some());
    let (mut finished, mut working, mut failed) = (0, Vec::new(), Vec::<(&Write, sql::Error)>::new());
    // The keys with a write that stays in the journal. Their later writes stay behind it.
    let mut held = Vec::new();
    for write in writes {
        let failures = failed.iter().filter(|(other, _)| kind(other) == kind(write)).count();
        if failures >= MAX_FAILURES || held.contains(&&write.key) {
            held.push(&write.key);
            continue;
        }
        match commit(term, &[write]).await? {
            Err(error) if !error.is_final() => {
                held.push(&write.key);
                failed.push((write, error));
            }
            outcome => {
                working.extend(outcome.is_ok().then(|| kind(write)));
                finish(term, slice::from_ref(write), outcome.err()).await?;
                finished += 1;
            }
        }
    }
    // A missing table or grant fails all writes alike, and they wait for it. This one fails for its own sake.
    for (write, error) in failed.iter().filter(|(write, _)| working.contains(&kind(write))) {
        if suspects.entry(write.id.clone()).or_insert_with(Instant::now).elapsed() >= SUSPECT_FOR {
            finish(term, slice::from_ref(write), Some(error.clone())).await?;
        }
    }
    match failed.into_iter().next() {
        Some((_, error)) if finished == 0 => Err(error.into()),
        _ => Ok(finished),
    }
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

/// The inner error is about these writes. The outer one says that no others would have fared better.
async fn commit(term: &Term, writes: &[&Write]) -> Result<sql::Result<()>> {
    let mapping = |write: &&Write| {
        term.config.rule_for(&write.key)?.mapping().filter(|mapping| mapping.carrier(write.value.as_deref()).is_some())
    };
    // A sidecar may have a new rule before the worker does.
    let Some(mappings) = writes.iter().map(mapping).collect::<Option<Vec<_>>>() else {
        return Ok(Err(sql::Error::new(Fault::Failed, "the worker's rules have no query for a write")));
    };
    let judge = |error: sql::Error| match error.fault {
        Fault::Unavailable | Fault::Denied | Fault::Shed => Err(error.into()),
        Fault::Failed | Fault::Rejected | Fault::Misfit => Ok(Err(error)),
    };
    let database = term.origin.database();
    let mut transaction = database.begin().await?;
    for (write, mapping) in writes.iter().zip(mappings) {
        if let Err(error) = transaction.apply(mapping, &write.key, write.value.as_deref()).await {
            transaction.abandon(&error).await;
            return judge(error);
        }
    }
    // The rows are locked by now. So if this worker still leads, a successor's writes can only come after these.
    term.lead.confirm().await?;
    transaction.commit().await.map_or_else(judge, |()| Ok(Ok(())))
}

/// The keys are deleted, so that they are read again as the database has them.
async fn finish(term: &Term, writes: &[Write], refusal: Option<sql::Error>) -> Result<()> {
    let origin = &term.origin;
    for write in writes.iter().filter(|write| write.value.is_some()) {
        if let Some(mapping) = origin.mapping(&write.key).filter(|mapping| mapping.filter_keys.is_some()) {
            Filter::new(&origin.redis, &mapping).add(&write.key).await?;
        }
    }
    let keys = || writes.iter().map(|write| &write.key[..]);
    origin.invalidate(keys()).await?;
    origin.journal()?.finish(writes, refusal.as_ref().map(|error| format!("refused: {error}")).as_deref()).await?;
    // A read in between has stored the journal's value again.
    origin.invalidate(keys()).await?;
    let outcome = if refusal.is_some() { "dead" } else { "applied" };
    origin.metrics().journal_writes.with_label_values(&[outcome]).inc_by(writes.len() as u64);
    if refusal.is_some() {
        warn!("the database refused a write, which is now a dead letter");
    }
    Ok(())
}
