//! Loads all the keys of a rule that Redis lacks, at a steady pace. It takes leases as a reader does, so it never
//! replaces a value, and never stores one that a write or an invalidation has overtaken.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::RETRY;
use crate::config::Mapping;
use crate::origin::{Origin, sql};
use crate::resp;

const ATTEMPTS: u32 = 5;
/// The wait after a scheduled warm-up has failed.
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const BAR_WIDTH: u64 = 30;

#[derive(Clone, Copy, Default)]
struct Tally {
    total: u64,
    visited: u64,
    loaded: u64,
    /// Keys whose `read` can never succeed.
    refused: u64,
}

/// `nearcache warm`: every rule with a `keys` query, or the one whose pattern is `only`.
pub async fn command(origin: &Origin, only: Option<&str>) -> Result<()> {
    let config = origin.config();
    let is_wanted = |mapping: &Mapping| mapping.keys.is_some() && only.is_none_or(|only| only == mapping.name);
    let rules: Vec<_> = config.mappings().filter(|mapping| is_wanted(mapping)).collect();
    ensure!(!rules.is_empty(), "no rule{} has a `keys` query", only.map_or_default(|it| format!(" `{it}`")));
    // A log gets a line now and then, where a terminal has one redrawn.
    let (end, period) = if std::io::stderr().is_terminal() { ('\r', RETRY / 5) } else { ('\n', 10 * RETRY) };
    for mapping in rules {
        let mut drawn_at = Instant::now();
        let draw = |tally| {
            if drawn_at.elapsed() >= period {
                drawn_at = Instant::now();
                eprint!("{}{end}", bar(mapping, tally));
            }
        };
        let tally = warm(origin, mapping, draw).await.with_context(|| format!("rule {}", mapping.name))?;
        eprintln!("{}", bar(mapping, Tally { total: tally.visited, ..tally }));
        ensure!(tally.refused == 0, "the `read` query of {} failed for {} keys", mapping.name, tally.refused);
    }
    Ok(())
}

fn bar(mapping: &Mapping, Tally { total, visited, loaded, .. }: Tally) -> String {
    let filled = "#".repeat((visited * BAR_WIDTH).checked_div(total).map_or(BAR_WIDTH, |n| n.min(BAR_WIDTH)) as usize);
    format!("{} [{filled:.<width$}] {visited}/{total} keys, {loaded} loaded", mapping.name, width = BAR_WIDTH as usize)
}

/// Runs a rule's `warm_every`. A key that expires marks the last run, so a new leader keeps the schedule.
pub(super) async fn on_schedule(origin: &Origin, mapping: &Mapping) {
    let Some(period) = mapping.warm_every else { return };
    let (mark, millis) = (origin.redis.key(&format!("warmed:{}", mapping.name)), period.as_millis().to_string());
    loop {
        let run_if_due = async {
            if resp::integer(&origin.redis.call(&[b"EXISTS", &mark]).await?) == Some(0) {
                let Tally { visited, loaded, refused, .. } = warm(origin, mapping, |_| {}).await?;
                origin.metrics().warmed.inc_by(loaded);
                info!(rule = mapping.name, visited, loaded, refused, "warmed a rule");
                origin.redis.call(&[b"SET", &mark, b"1", b"PX", millis.as_bytes()]).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = run_if_due.await {
            warn!(rule = mapping.name, "the warm-up failed: {error:#}");
            sleep(period.min(AFTER_FAILURE)).await;
        }
        sleep(2 * RETRY).await;
    }
}

async fn warm(origin: &Origin, mapping: &Mapping, mut report: impl FnMut(Tally)) -> Result<Tally> {
    let (config, mut scan) = (origin.config(), origin.scan(mapping, &mapping.keys).await?);
    let mut tally = Tally { total: scan.count().await?, ..Tally::default() };
    let (step, mut due) = (Duration::from_secs(1) / config.sync.warm_rate as u32, Instant::now());
    let config = &config;
    let loads = scan.keys().await?.map_ok(|key| {
        // Time that was lost is not made up for in a burst.
        due = (due + step).max(Instant::now() - RETRY / 50);
        async move {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            if config.is_key_of(mapping, &key) { load(origin, mapping, &key).await } else { Ok(Some(false)) }
        }
    });
    let mut loads = loads.try_buffer_unordered(config.database.connections);
    while let Some(loaded) = loads.try_next().await? {
        tally.visited += 1;
        tally.loaded += u64::from(loaded == Some(true));
        tally.refused += u64::from(loaded.is_none());
        report(tally);
    }
    Ok(tally)
}

/// Whether the key was loaded, or `None` if it never can be.
async fn load(origin: &Origin, mapping: &Mapping, key: &[u8]) -> Result<Option<bool>> {
    let mut attempts = 1;
    loop {
        match origin.warm(mapping, key).await {
            Err(error) if error.downcast_ref().is_some_and(sql::Error::is_final) => return Ok(None),
            Err(_) if attempts < ATTEMPTS => sleep(attempts * RETRY).await,
            outcome => return outcome.map(Some),
        }
        attempts += 1;
    }
}
