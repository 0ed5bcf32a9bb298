//! Carries the journal to the database, oldest write first, a transaction for each batch.
//! A write leaves the journal only after its commit, so a crash applies some twice and loses none.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tracing::warn;
use twox_hash::XxHash3_128;

use super::{RETRY, Term};
use crate::config::Pattern;
use crate::origin::filter::Filter;
use crate::origin::journal::Write;
use crate::origin::sql::{self, Fault};

const BATCH: usize = 128;
const POLL: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// After so many failures of one query, its later writes are not tried.
const MAX_FAILURES: usize = 8;
/// How long a write may fail where others succeed, before it becomes a dead letter.
const SUSPECT_FOR: Duration = Duration::from_secs(5);

/// Since when each of these writes has failed although others of its kind succeeded.
type Suspects = HashMap<Bytes, Instant>;

/// The query that carries a write: its rule's, for a SET or a DEL.
type Kind<'a> = (Option<&'a Pattern>, bool);

/// The writes that stay in the journal behind a failure, while those of other keys and queries pass them.
#[derive(Default)]
struct Jam<'a> {
    /// Each is the oldest write of its key.
    failed: Vec<(Bytes, Kind<'a>)>,
    /// The hashes of the keys with a write that stays. `journal.max_writes` bounds them.
    held: HashSet<u128>,
    /// The id of the last write that was looked at.
    passed: Option<Bytes>,
    /// The kinds that have succeeded since the failures were last tried.
    working: Vec<Kind<'a>>,
}

impl<'a> Jam<'a> {
    /// Whether a write may be tried. If not, neither may the later ones of its key.
    fn admits(&mut self, write: &Write, kind: Kind) -> bool {
        let key = XxHash3_128::oneshot(&write.key);
        if self.failed.iter().filter(|(_, other)| *other == kind).count() >= MAX_FAILURES {
            self.held.insert(key);
        }
        !self.held.contains(&key)
    }

    fn note_failure(&mut self, write: &Write, kind: Kind<'a>) {
        self.held.insert(XxHash3_128::oneshot(&write.key));
        self.failed.push((write.id.clone(), kind));
    }

    fn note_success(&mut self, kind: Kind<'a>) {
        if !self.failed.is_empty() && !self.working.contains(&kind) {
            self.working.push(kind);
        }
    }
}

fn kind<'a>(term: &'a Term, write: &Write) -> Kind<'a> {
    (term.config.rule_for(&write.key).map(|rule| &rule.pattern), write.value.is_some())
}

/// Runs for as long as the term does.
pub async fn run(term: &Term) {
    let (mut jam, mut suspects) = Default::default();
    let (mut pause, mut tried) = (RETRY, Instant::now());
    loop {
        let mut outcome = round(term, &mut jam).await;
        if outcome.is_ok() && jam.failed.is_empty() {
            (pause, tried) = (RETRY, Instant::now());
        } else if outcome.is_ok() && tried.elapsed() >= pause {
            outcome = retry(term, &mut jam, &mut suspects).await;
            (pause, tried) = (if suspects.is_empty() { MAX_PAUSE.min(2 * pause) } else { RETRY }, Instant::now());
        }
        if let Err(error) = outcome {
            report(term, &error);
            sleep(pause).await;
            pause = MAX_PAUSE.min(2 * pause);
        }
    }
}

fn report(term: &Term, error: &anyhow::Error) {
    warn!("the journal waits: {error:#}");
    term.origin.metrics().journal_writes.with_label_values(&["retried"]).inc();
}

/// Takes the next batch, or waits a little if there is none.
async fn round<'a>(term: &'a Term, jam: &mut Jam<'a>) -> Result<()> {
    let mut writes = term.origin.journal()?.after(jam.passed.as_deref(), BATCH).await?;
    let Some(last) = writes.last().map(|write| write.id.clone()) else {
        sleep(POLL).await;
        return Ok(());
    };
    writes.retain(|write| jam.admits(write, kind(term, write)));
    if !writes.is_empty() && commit(term, &merged(&writes)).await?.is_ok() {
        finish(term, &writes, None).await?;
        writes.iter().for_each(|write| jam.note_success(kind(term, write)));
    } else {
        one_by_one(term, &writes, jam).await?;
    }
    jam.passed = (!jam.failed.is_empty()).then_some(last);
    Ok(())
}

/// Lets the database's refusal fall on the write that caused it.
async fn one_by_one<'a>(term: &'a Term, writes: &[Write], jam: &mut Jam<'a>) -> Result<()> {
    for write in writes {
        let kind = kind(term, write);
        if !jam.admits(write, kind) {
            continue;
        }
        match commit(term, &[write]).await? {
            Ok(()) => {
                finish(term, slice::from_ref(write), None).await?;
                jam.note_success(kind);
            }
            Err(error) if error.is_final() => finish(term, slice::from_ref(write), Some(error)).await?,
            Err(_) => jam.note_failure(write, kind),
        }
    }
    Ok(())
}

/// Tries the failed writes again. Once one has left the journal, the jam ends and rounds start from the oldest write.
async fn retry<'a>(term: &'a Term, jam: &mut Jam<'a>, suspects: &mut Suspects) -> Result<()> {
    let (failed, working) = (jam.failed.clone(), std::mem::take(&mut jam.working));
    suspects.retain(|id, _| failed.iter().any(|(other, _)| other == id));
    let mut cause = None;
    for (id, kind) in failed {
        if let Some(write) = term.origin.journal()?.find(&id).await? {
            let outcome = commit(term, &[&write]).await?;
            // A missing table or grant fails all writes alike, and they wait for it. A suspect fails for its own sake.
            let since = working.contains(&kind).then(|| *suspects.entry(id).or_insert_with(Instant::now));
            match outcome {
                Err(error) if !error.is_final() && since.is_none_or(|since| since.elapsed() < SUSPECT_FOR) => {
                    cause = Some(error);
                    continue;
                }
                outcome => finish(term, &[write], outcome.err()).await?,
            }
        }
        *jam = Jam::default();
    }
    if let Some(error) = cause {
        report(term, &error.into());
    }
    Ok(())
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
