//! Follows the binlog of MySQL or MariaDB, and deletes the keys of the rows that change.
//! The position is saved only after the deletes, so a crash repeats some of them and skips none.

mod position;
mod raw;
mod reader;
mod schema;
mod server;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{FutureExt, StreamExt};
use mysql_async::BinlogStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{error, info, warn};

use self::position::{Coordinates, Position};
use self::reader::{Changes, Reader};
pub use self::schema::is_outage;
use self::schema::{Role, Table};
use self::server::Server;
use super::progress::Saved;
use super::{RETRY, Term};
use crate::config::{Config, Mapping};

/// How often the head is asked for, and the position saved.
const TICK: Duration = Duration::from_millis(100);
/// The server sends heartbeats, so this many ticks without an event mean a dead connection.
const SILENT_TICKS: u32 = 100;
const BATCH_KEYS: usize = 10_000;
/// Where the server doesn't tell when a commit shows, each delete is repeated after this.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
const MAX_REPEATS: usize = 200_000;
/// The server's error for a position that it can't serve.
const CANNOT_SEND: u16 = 1236;

/// A session ended with changes that will never be read.
#[derive(Debug)]
struct Gap(&'static str);

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot go on from the saved position ({})", self.0)
    }
}

/// Checks the settings, the grants and the tables. Returns what an operator should know of them.
pub async fn check(config: &Arc<Config>, rules: &[Arc<Mapping>]) -> Result<Vec<String>> {
    let mut server = Server::connect(config).await?;
    server.check_settings().await?;
    let (head, _) = server.head().await.context("cannot find the end of the binlog")?;
    let mut stream = server.stream(&head).await?;
    // A server may take long to find a position, but refuses at once.
    if let Ok(Some(Err(error))) = timeout(config.database.timeout, stream.next()).await {
        let error = crate::origin::sql::Error::from(error);
        return Err(error).context("cannot read the binlog, which takes the privilege REPLICATION SLAVE");
    }
    let mut notes = Vec::new();
    if matches!(head, Position::File { .. }) {
        notes.push("the server has no usable GTIDs, so a failover invalidates every rule: set gtid_mode to ON".into());
    }
    for Table { role, rule, name, .. } in tables(&mut server, config, rules).await? {
        match role {
            Role::Unfit(reason) => bail!(reason),
            Role::Parent { .. } => notes.push(format!(
                "a change that cascades from {name} is not logged, so each one invalidates all of {}",
                rules[rule].name
            )),
            Role::Keys(_) => {}
        }
    }
    Ok(notes)
}

async fn tables(server: &mut Server, config: &Config, rules: &[Arc<Mapping>]) -> Result<Vec<Table>> {
    schema::load(server, config.database.url.as_ref().map_or("", |url| &url.name), rules).await
}

/// Runs for as long as the term does.
pub(super) async fn follow(term: &Term) {
    let (mut gap, mut failures) = (None, (None, 0));
    loop {
        let error = match Session::start(term, &mut gap).await {
            Ok(mut session) => {
                let Err(error) = session.run().await;
                // An event that the driver can't take breaks every connection at the same place.
                if error.downcast_ref::<mysql_async::Error>().is_some() && !session.was_current {
                    let stuck_at = Some(session.reader.position);
                    failures = (stuck_at.clone(), if failures.0 == stuck_at { failures.1 + 1 } else { 1 });
                    gap = (failures.1 >= 3).then_some("unreadable_event");
                }
                error
            }
            Err(error) => error,
        };
        warn!("the binlog stopped: {error:#}");
        term.origin.metrics().binlog_reconnects.inc();
        gap = error.downcast_ref::<Gap>().map(|gap| gap.0).or(gap);
        sleep(RETRY).await;
    }
}

struct Session<'a> {
    term: &'a Term,
    server: Server,
    stream: BinlogStream,
    reader: Reader,
    /// The position that Redis holds, and when it got it.
    saved: (String, Instant),
    /// The position to save. After a failover of Redis it starts before the one that Redis holds.
    done: Position,
    /// Deletes to repeat, each with its time and with the position that may be saved after it.
    repeats: VecDeque<(Instant, Changes, Position)>,
    /// The head of the binlog, and a time when it was no further.
    probe: (Coordinates, Instant),
    was_current: bool,
}

impl<'a> Session<'a> {
    async fn start(term: &'a Term, gap: &mut Option<&'static str>) -> Result<Self> {
        let mut server = Server::connect(&term.config).await?;
        let (asked_at, (head, head_at)) = (Instant::now(), server.head().await?);
        let Saved { position: mut saved, has_same_rules, earlier } = term.progress.load().await?;
        let resumed = match Position::parse(&saved) {
            _ if let Some(reason) = *gap => Err(reason),
            None => Err("no_position"),
            Some(_) if !has_same_rules => Err("new_rules"),
            Some(position) if !head.includes(&position) => Err("position_unusable"),
            Some(position) => {
                let earlier = earlier.and_then(|text| Position::parse(&text));
                Ok(earlier.filter(|earlier| position.includes(earlier)).unwrap_or(position))
            }
        };
        let position = match resumed {
            Ok(position) => position,
            Err(cause) => {
                if !server.await_visible(&head, &head_at).await? {
                    sleep(REPEAT_AFTER).await;
                }
                let everything = (0..term.tables.len()).map(|rule| (rule, cause)).collect();
                term.widen(&everything).await;
                term.progress.save(&saved, &head.to_string(), everything.keys()).await?;
                (saved, *gap) = (head.to_string(), None);
                head
            }
        };
        let tables = term.describe(&mut server).await?;
        let stream = server.stream(&position).await?;
        info!(%position, "following the binlog");
        term.filters.iter().flatten().for_each(|filter| filter.begin());
        let (reader, saved) = (Reader::new(term.tables.clone(), tables, position), (saved, Instant::now()));
        let (probe, done) = ((head_at, asked_at), reader.position.clone());
        Ok(Self { term, server, stream, reader, saved, done, repeats: VecDeque::new(), probe, was_current: false })
    }

    async fn run(&mut self) -> Result<!> {
        let mut silent = 0;
        loop {
            silent = if self.gather().await? { 0 } else { silent + 1 };
            ensure!(silent < SILENT_TICKS, "the connection is silent");
            self.apply().await?;
            self.measure().await?;
        }
    }

    /// Reads the events that have arrived, up to a batch. Returns whether there were any.
    async fn gather(&mut self) -> Result<bool> {
        let Ok(mut next) = timeout(TICK, self.stream.next()).await else { return Ok(false) };
        let until = Instant::now() + TICK;
        loop {
            let event = next.context("the server ended it")?.map_err(|error| match error {
                mysql_async::Error::Server(sent) if sent.code == CANNOT_SEND => {
                    anyhow!(sent.message).context(Gap("position_unusable"))
                }
                error => error.into(),
            })?;
            self.reader.read(&event, &self.stream);
            let changes = &self.reader.changes;
            if changes.schema || changes.keys.len() >= BATCH_KEYS || Instant::now() > until {
                return Ok(true);
            }
            let Some(more) = self.stream.next().now_or_never() else { return Ok(true) };
            next = more;
        }
    }

    async fn apply(&mut self) -> Result<()> {
        let (changes, position) = (std::mem::take(&mut self.reader.changes), self.reader.position.clone());
        self.term.origin.metrics().binlog_rows.inc_by(changes.rows);
        let is_empty = changes.keys.is_empty() && changes.rules.is_empty();
        let is_visible = match is_empty {
            true => self.repeats.is_empty(),
            false => self.server.await_visible(&self.reader.reach(), &self.reader.changed_at).await?,
        };
        self.invalidate(&changes, is_visible.then_some(&position)).await?;
        if changes.schema {
            self.reader.tables = self.term.describe(&mut self.server).await?;
        }
        if !is_visible && !is_empty {
            self.repeats.push_back((Instant::now() + REPEAT_AFTER, changes, position));
        }
        let is_full = self.repeats.iter().map(|(_, changes, _)| 1 + changes.keys.len()).sum::<usize>() > MAX_REPEATS;
        if let Some((due, ..)) = self.repeats.front().filter(|_| is_full) {
            sleep_until(*due).await;
        }
        let (mut again, mut reached) = (Changes::default(), None);
        for (_, changes, position) in self.repeats.drain(..self.repeats.partition_point(|it| it.0 <= Instant::now())) {
            again.keys.extend(changes.keys);
            again.rules.extend(changes.rules);
            reached = Some(position);
        }
        if reached.is_some() { self.invalidate(&again, reached.as_ref()).await } else { Ok(()) }
    }

    /// `position` may be saved afterwards.
    async fn invalidate(&mut self, changes: &Changes, position: Option<&Position>) -> Result<()> {
        let term = self.term;
        term.widen(&changes.rules).await;
        let keys = changes.keys.iter().filter(|(rule, key)| term.config.is_key_of(&term.tables[*rule], key));
        let keys: Vec<_> = keys.map(|(rule, key)| (*rule, &key[..])).collect();
        // A filter learns of a key first, or it could hide one that a client has just written.
        for (index, filter) in term.filters.iter().enumerate() {
            if let Some(filter) = filter {
                filter.add(keys.iter().filter(|(rule, _)| *rule == index).map(|(_, key)| *key)).await?;
            }
        }
        term.origin.invalidate(keys.iter().map(|(_, key)| *key)).await?;
        if !changes.rules.is_empty() || (position.is_some() && self.saved.1.elapsed() >= TICK) {
            self.done = position.unwrap_or(&self.done).clone();
            let text = self.done.to_string();
            term.progress.save(&self.saved.0, &text, changes.rules.keys()).await?;
            self.saved = (text, Instant::now());
        }
        Ok(())
    }

    /// Lag is the age of the latest head that has been reached, so it takes no clock but ours.
    async fn measure(&mut self) -> Result<()> {
        let (head, asked_at) = &self.probe;
        if !self.reader.boundary.has_reached(head) {
            ensure!(asked_at.elapsed() < self.term.config.sync.max_lag, Gap("lag"));
        } else if asked_at.elapsed() >= TICK {
            self.was_current = true;
            self.term.synced_at.set(*asked_at);
            for filter in self.term.filters.iter().flatten() {
                filter.vouch(*asked_at).await?;
            }
            let asked_at = Instant::now();
            self.probe = (self.server.status().await?.head, asked_at);
        }
        Ok(())
    }
}

impl Term {
    async fn describe(&self, server: &mut Server) -> Result<Vec<Table>> {
        let tables = tables(server, &self.config, &self.tables).await?;
        for table in &tables {
            if let Role::Unfit(reason) = &table.role {
                error!("each change now invalidates a whole rule: {reason}");
            }
        }
        Ok(tables)
    }

    /// Precedes saving that these rules are owed, each for its cause.
    async fn widen(&self, rules: &std::collections::BTreeMap<usize, &'static str>) {
        for (&rule, &cause) in rules {
            self.origin.metrics().rule_invalidations.with_label_values(&[cause]).inc();
            info!(rule = self.tables[rule].name, cause, "invalidating a whole rule");
            if let Some(filter) = &self.filters[rule] {
                filter.reset().await;
            }
        }
    }
}
