//! The database, the rules' queries, the binlog, the journal and the worker.

use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::report::Report;
use crate::config::{Config, Mapping, Query};
use crate::origin::sql::{Arguments, Fault, Purpose, Session};
use crate::origin::{Origin, in_time};
use crate::sync;

/// From this lag on, the binlog or the journal counts as behind.
const BEHIND: Duration = Duration::from_secs(10);

pub async fn examine(config: &Config) -> Report {
    let (Some(url), Ok(origin)) = (&config.database.url, Origin::start(config.clone())) else {
        return Report::default();
    };
    let mut report = Report::about(format!("Database {url}"));
    match origin.database().connect(Purpose::Pool).await {
        Ok(mut session) => {
            report.ok("connection", "it accepts the login");
            queries(config, &mut *session, &mut report).await;
            #[cfg(feature = "mysql")]
            binlog(&origin, &mut report).await;
        }
        Err(error) => report.problem("connection", error.to_string(), "check `database.url` and `database.tls`"),
    }
    if sync::has_work(config) {
        let asked = timeout(2 * config.upstream.connect_timeout, worker(&origin, &mut report)).await;
        if let Err(error) = asked.unwrap_or_else(|_| Err(anyhow::anyhow!("Redis does not answer"))) {
            report.problem(
                "worker",
                format!("{error:#}"),
                "the sidecar's user needs EVAL, INFO and the keys nearcache:*",
            );
        }
    }
    report
}

async fn queries(config: &Config, session: &mut dyn Session, report: &mut Report) {
    for mapping in config.mappings() {
        let Mapping { name: rule, read, keys, write, delete, .. } = &**mapping;
        let captures = vec![&b"0"[..]; mapping.template.names().len()];
        for (name, query) in [("read", read), ("keys", keys), ("write", write), ("delete", delete)] {
            let Some(query) = query.as_ref().map(Query::explained) else { continue };
            let explaining = session.execute(&query, Arguments { captures: &captures, value: b"0" });
            match in_time(config.database.timeout, explaining).await {
                // The made-up key or value may not suit its column, which is no fault of the query's.
                Err(error) if !error.is_final() => {
                    report.problem("query", format!("{rule}: {error}"), format!("correct `{name}`, or its grants"));
                    if error.fault == Fault::Unavailable {
                        return;
                    }
                }
                _ => report.ok("query", format!("{rule}: `{name}` is accepted")),
            }
        }
        if keys.is_some() && mapping.filter_keys.is_none() {
            report.note("filter", format!("{rule} has no Bloom filter: that takes `table`, to learn of new rows"));
        }
    }
}

#[cfg(feature = "mysql")]
async fn binlog(origin: &Origin, report: &mut Report) {
    let (config, tables) = (origin.config(), sync::rules_with_tables(&origin.config()));
    if tables.is_empty() {
        return;
    }
    match sync::binlog::check(&config, &tables).await {
        Ok(notes) => {
            report.ok("binlog", "its settings, the grants and the tables fit");
            notes.into_iter().for_each(|note| report.note("binlog", note));
        }
        Err(error) => report.problem("binlog", format!("{error:#}"), "see \"The binlog\" in docs/origin.md"),
    }
}

async fn worker(origin: &Origin, report: &mut Report) -> Result<()> {
    match sync::leaders_lag(&origin.redis).await? {
        None => {
            report.problem("worker", "no worker leads", "run `nearcache sync` with these settings, and read its log")
        }
        Some(lag) if lag >= BEHIND => {
            report.problem("worker", format!("it is {} s behind the binlog", lag.as_secs()), "read the leader's log");
        }
        Some(_) => report.ok("worker", "a worker leads"),
    }
    if !sync::has_journal(&origin.config()) {
        return Ok(());
    }
    let journal = origin.journal()?;
    if let Some(danger) = journal.danger().await? {
        report.problem("journal", danger, "until then, every write-behind write is refused");
    }
    let backlog = journal.backlog().await?;
    let waiting = format!("{} writes wait, the oldest for {} s", backlog.writes, backlog.age.as_secs());
    match backlog.age < BEHIND {
        true => report.ok("journal", waiting),
        false => report.problem("journal", waiting, "read the leader's log for the database's error"),
    }
    if backlog.dead_letters > 0 {
        let stream = String::from_utf8_lossy_owned(origin.redis.key("dead"));
        let remedy = format!("read them with XRANGE {stream} - +, repeat those that matter, and delete the stream");
        report.problem("dead letters", format!("the database refused {} writes", backlog.dead_letters), remedy);
    }
    Ok(())
}
