//! `nearcache sync`, the worker. Of those in a group one leads: it follows the binlog, drains the journal, builds the
//! filters and runs the warm-ups. All of that is one task, which ends at once when the lead is lost.

#[cfg(feature = "mysql")]
pub mod binlog;
mod drain;
#[cfg_attr(not(feature = "mysql"), allow(dead_code, reason = "only the binlog feeds a filter"))]
mod filter;
mod leader;
#[cfg_attr(not(feature = "mysql"), allow(dead_code, reason = "only the binlog has a position"))]
mod progress;
mod sweep;
pub mod warm;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use self::filter::Keeper;
use self::leader::Lead;
use self::progress::Progress;
use crate::config::{Config, Mapping, WriteMode};
use crate::origin::{Origin, Redis};
use crate::resp;

/// The pause after a failure.
const RETRY: Duration = Duration::from_millis(500);
/// A leader that is further behind the binlog reports that it is not ready.
const READY_LAG: Duration = Duration::from_secs(5);
const REPORT: Duration = Duration::from_millis(250);

/// One spell of leading, under one version of the settings.
struct Term {
    origin: Arc<Origin>,
    config: Arc<Config>,
    lead: Lead,
    /// The rules with a `table`. The binlog knows them by their index here.
    tables: Vec<Arc<Mapping>>,
    /// One for each of those.
    filters: Vec<Option<Keeper>>,
    progress: Progress,
    /// Every change that had been committed by then has had its keys deleted, or its rule is owed.
    synced_at: Cell<Instant>,
}

pub fn rules_with_tables(config: &Config) -> Vec<Arc<Mapping>> {
    config.mappings().filter(|mapping| mapping.table.is_some()).cloned().collect()
}

pub fn has_journal(config: &Config) -> bool {
    config.mappings().any(|mapping| mapping.write_mode == Some(WriteMode::Behind))
}

pub fn has_work(config: &Config) -> bool {
    has_journal(config) || config.mappings().any(|mapping| mapping.table.is_some() || mapping.warm_every.is_some())
}

/// How far behind the binlog the leader says it is, or `None` if there is no leader.
pub async fn leaders_lag(redis: &Redis) -> Result<Option<Duration>> {
    let reply = redis.call(&[b"MGET", &redis.key("leader"), &redis.key("lag")]).await?;
    let [leader, lag] = resp::elements(&reply).collect::<Vec<_>>()[..] else { bail!("MGET gave no two values") };
    let millis = resp::number(resp::text(lag)).filter(|_| !resp::is_null(lag)).unwrap_or(0);
    Ok((!resp::is_null(leader)).then(|| Duration::from_millis(millis as u64)))
}

/// Works until `stop`. Fails if the settings of the database or of Redis make the work impossible.
pub async fn run(origin: Arc<Origin>, ready: watch::Sender<bool>, stop: impl Future<Output = ()>) -> Result<()> {
    let mut stop = std::pin::pin!(stop);
    tokio::select! {
        checked = check(&origin) => checked?,
        () = &mut stop => return Ok(()),
    }
    loop {
        ready.send_replace(true);
        let lead = tokio::select! {
            lead = Lead::win(&origin.redis) => lead,
            () = &mut stop => return Ok(()),
        };
        info!("leading");
        tokio::select! {
            () = serve_terms(&origin, &lead, &ready) => {}
            () = lead.hold() => warn!("no longer leading"),
            () = &mut stop => {
                lead.resign().await;
                return Ok(());
            }
        }
    }
}

/// New settings begin a new term, under the same lead.
async fn serve_terms(origin: &Arc<Origin>, lead: &Lead, ready: &watch::Sender<bool>) {
    loop {
        let term = Term::new(origin, lead.clone());
        let outdated = async {
            while Arc::ptr_eq(&term.config, &origin.config()) {
                sleep(REPORT).await;
            }
        };
        ready.send_replace(true);
        tokio::select! {
            () = term.work(ready) => {}
            () = outdated => {}
        }
    }
}

/// Waits for a database that is down.
async fn check(origin: &Origin) -> Result<()> {
    let config = origin.config();
    ensure!(
        has_work(&config),
        "there is nothing to do: no rule's origin has a `table`, `write_mode = \"behind\"` or `warm_every`"
    );
    if has_journal(&config)
        && let Ok(Some(danger)) = origin.journal()?.danger().await
    {
        // Writes that are in it already must still reach the database.
        if origin.journal()?.after(None, 1).await.is_ok_and(|writes| writes.is_empty()) {
            bail!(danger);
        }
        warn!("{danger}");
    }
    #[cfg(feature = "mysql")]
    while let tables @ [_, ..] = &rules_with_tables(&config)[..] {
        match binlog::check(&config, tables).await {
            Ok(notes) => {
                notes.iter().for_each(|note| warn!("{note}"));
                break;
            }
            Err(error) if binlog::is_outage(&error) => warn!("waiting for the database: {error:#}"),
            Err(error) => return Err(error),
        }
        sleep(2 * RETRY).await;
    }
    Ok(())
}

impl Drop for Term {
    fn drop(&mut self) {
        let metrics = self.origin.metrics();
        for gauge in [&metrics.leader, &metrics.rules_owed, &metrics.journal_length, &metrics.dead_letters] {
            gauge.set(0);
        }
        metrics.binlog_lag.set(0.0);
        metrics.journal_lag.set(0.0);
    }
}

impl Term {
    fn new(origin: &Arc<Origin>, lead: Lead) -> Self {
        origin.metrics().leader.set(1);
        let config = origin.config();
        let tables = rules_with_tables(&config);
        let filters = tables.iter().map(|rule| rule.filter_keys.is_some().then(|| Keeper::new(origin, rule))).collect();
        let progress = Progress::new(origin.redis.clone(), lead.clone(), &tables);
        Self { origin: origin.clone(), config, lead, tables, filters, progress, synced_at: Cell::new(Instant::now()) }
    }

    async fn work(&self, ready: &watch::Sender<bool>) {
        let follow = async {
            if !self.tables.is_empty() {
                #[cfg(feature = "mysql")]
                let follow = binlog::follow(self);
                #[cfg(not(feature = "mysql"))]
                let follow = async {};
                tokio::join!(follow, sweep::run(self), self.report_lag(ready));
            }
        };
        let drain = async {
            if has_journal(&self.config) {
                tokio::join!(drain::run(self), self.report_backlog());
            }
        };
        let filters = join_all(self.filters.iter().flatten().map(|filter| filter.run(&self.origin)));
        let warm_ups = join_all(self.config.mappings().map(|mapping| warm::on_schedule(&self.origin, mapping)));
        tokio::join!(follow, drain, filters, warm_ups, std::future::pending::<()>());
    }

    async fn report_lag(&self, ready: &watch::Sender<bool>) {
        loop {
            let lag = self.synced_at.get().elapsed();
            self.origin.metrics().binlog_lag.set(lag.as_secs_f64());
            ready.send_replace(lag < READY_LAG);
            let (redis, millis) = (&self.origin.redis, lag.as_millis().to_string());
            let key = redis.key("lag");
            _ = timeout(REPORT, redis.call(&[b"SET", &key, millis.as_bytes(), b"PX", b"3000"])).await;
            sleep(REPORT).await;
        }
    }

    async fn report_backlog(&self) {
        loop {
            if let Ok(journal) = self.origin.journal()
                && let Ok(backlog) = journal.backlog().await
            {
                let metrics = self.origin.metrics();
                metrics.journal_length.set(backlog.writes);
                metrics.journal_lag.set(backlog.age.as_secs_f64());
                metrics.dead_letters.set(backlog.dead_letters);
            }
            sleep(REPORT).await;
        }
    }
}
