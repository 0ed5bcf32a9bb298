//! The pool, and the limits that every read and write passes on its way to the database.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::MAX_VALUE;
use super::sql::{self, Arguments, Error, Fault, Found, Purpose, Result, Session};
use crate::config::{self, Mapping};
use crate::metrics::Metrics;

pub struct Database {
    pub config: config::Database,
    metrics: Arc<Metrics>,
    turns: Semaphore,
    idle: Mutex<Idle>,
    gate: Mutex<super::gate::Gate>,
    this: Weak<Self>,
}

#[derive(Default)]
struct Idle {
    /// Each with the time to close it. The last is used first, so that the others can age.
    connections: Vec<(Connection, Instant)>,
    is_watched: bool,
}

struct Connection {
    session: Box<dyn Session>,
    open: IntGauge,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.open.dec();
    }
}

/// Dropping it closes its connection, which rolls it back.
pub struct Transaction<'a> {
    database: &'a Database,
    connection: Connection,
    _turn: SemaphorePermit<'a>,
}

pub async fn in_time<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work)
        .await
        .unwrap_or_else(|_| Err(Error::new(Fault::Unavailable, "no answer within `database.timeout`")))
}

fn captures<'a>(mapping: &Mapping, key: &'a [u8]) -> Vec<&'a [u8]> {
    mapping.template.captures(key).expect("the key matches its rule")
}

impl Database {
    pub(super) fn new(config: config::Database, metrics: Arc<Metrics>) -> Arc<Self> {
        let (turns, gate) = (Semaphore::new(config.connections), Mutex::new(super::gate::Gate::new(&config)));
        Arc::new_cyclic(|this| Self { config, metrics, turns, idle: Mutex::default(), gate, this: this.clone() })
    }

    pub async fn connect(&self, purpose: Purpose) -> Result<Box<dyn Session>> {
        let url =
            self.config.url.as_ref().ok_or_else(|| Error::new(Fault::Failed, "a reload has removed `database.url`"))?;
        in_time(self.config.timeout, sql::connect(&self.config, url, purpose)).await
    }

    /// The key's value, or `None` if it has none. Only the database's own word gives `None`.
    pub async fn read(&self, mapping: &Mapping, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let (query, captures) = (mapping.read.as_ref().expect("the rule reads"), captures(mapping, key));
        let (connection, _turn, found) = self.start(First::Read(query, &captures)).await?;
        connection.into_iter().for_each(|connection| self.put_back(connection));
        match found {
            Ok(Some(Found { value: Some(value), .. })) if value.len() > MAX_VALUE => {
                Err(Error::new(Fault::Rejected, "the value is larger than 16 MiB"))
            }
            Err(error) if error.fault == Fault::Misfit => Ok(None),
            found => Ok(found?.and_then(|found| found.value)),
        }
    }

    pub async fn begin(&self) -> Result<Transaction<'_>> {
        let (connection, _turn, outcome) = self.start(First::Begin).await?;
        outcome?;
        Ok(Transaction { database: self, connection: connection.expect("it has answered"), _turn })
    }

    /// Passes the limits and runs a first statement. Returns the connection if it is still good.
    async fn start(
        &self,
        first: First<'_>,
    ) -> Result<(Option<Connection>, SemaphorePermit<'_>, Result<Option<Found>>)> {
        let turn = self.await_turn().await.inspect_err(|_| self.count("shed"))?;
        let (started, mut connection) = (Instant::now(), None);
        let attempts = async {
            loop {
                let known = self.idle.lock().connections.pop().map(|(connection, _)| connection);
                let was_idle = known.is_some();
                let session = &mut *connection.insert(self.or_connect(known).await?).session;
                let outcome = match first {
                    First::Read(query, captures) => sql::read(session, query, captures).await.map(Some),
                    First::Begin => session.command("START TRANSACTION").await.map(|()| None),
                };
                // The server may have closed a connection while it was idle.
                if !(was_idle && outcome.as_ref().is_err_and(|error| error.fault == Fault::Unavailable)) {
                    return outcome;
                }
            }
        };
        let outcome = in_time(self.config.timeout, attempts).await;
        if matches!(first, First::Read(..)) || outcome.is_err() {
            self.note(started, &outcome);
        }
        let is_good = outcome.as_ref().err().is_none_or(Error::is_final);
        Ok((connection.filter(|_| is_good), turn, outcome))
    }

    async fn await_turn(&self) -> Result<SemaphorePermit<'_>> {
        let deadline = Instant::now() + self.config.timeout;
        let due = self.gate.lock().admit(self.config.timeout)?;
        if !due.is_zero() {
            tokio::time::sleep(due).await;
        }
        let turn = timeout_at(deadline, self.turns.acquire()).await.ok().and_then(|turn| turn.ok());
        turn.ok_or_else(|| Error::new(Fault::Shed, "all of `database.connections` stayed busy"))
    }

    async fn or_connect(&self, known: Option<Connection>) -> Result<Connection> {
        if let Some(connection) = known {
            return Ok(connection);
        }
        let (session, open) = (self.connect(Purpose::Pool).await?, self.metrics.origin.database_connections.clone());
        open.inc();
        Ok(Connection { session, open })
    }

    fn put_back(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        idle.connections.push((connection, Instant::now() + self.config.idle_timeout));
        if !std::mem::replace(&mut idle.is_watched, true) {
            let this = self.this.clone();
            tokio::spawn(async move {
                while let Some(next) = this.upgrade().and_then(|database| database.close_idle()) {
                    sleep_until(next).await;
                }
            });
        }
    }

    /// Returns when to look again.
    fn close_idle(&self) -> Option<Instant> {
        let mut idle = self.idle.lock();
        idle.connections.retain(|(_, until)| *until > Instant::now());
        idle.is_watched = !idle.connections.is_empty();
        idle.connections.first().map(|(_, until)| *until)
    }

    fn note<T>(&self, started: Instant, outcome: &Result<T>) {
        let failure = outcome.as_ref().err().filter(|error| !error.is_final());
        self.gate.lock().record(failure, &self.metrics.origin);
        self.metrics.origin.database_latency.observe(started.elapsed().as_secs_f64());
        self.count(if failure.is_some() {
            "error"
        } else if outcome.is_err() {
            "rejected"
        } else {
            "ok"
        });
    }

    fn count(&self, outcome: &str) {
        self.metrics.origin.database_queries.with_label_values(&[outcome]).inc();
    }
}

#[derive(Clone, Copy)]
enum First<'a> {
    Read(&'a config::Query, &'a [&'a [u8]]),
    Begin,
}

impl Transaction<'_> {
    /// Writes a value, or with `None` deletes. Returns how many rows that matched, and what the key now reads as.
    pub async fn apply(
        &mut self,
        mapping: &Mapping,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(u64, Option<Vec<u8>>)> {
        let rejected = |reason| Error::new(Fault::Rejected, reason);
        let (query, read) = mapping.carrier(value).zip(mapping.read.as_ref()).expect("the rule carries this write");
        let (session, captures, started) = (&mut *self.connection.session, captures(mapping, key), Instant::now());
        let work = async {
            let rows =
                session.execute(query, Arguments { captures: &captures, value: value.unwrap_or_default() }).await?;
            // The database may have rounded or trimmed the value, or taken the key for another spelling of itself.
            match sql::read(session, read, &captures).await? {
                found if value.is_none() => Ok((rows, found.value)),
                found if found.columns != 1 => Err(rejected("`write` needs a `read` of one column")),
                found if rows == 0 || !found.has_row => Err(rejected("the write changed no row of this key")),
                found => Ok((rows, found.value)),
            }
        };
        let outcome = in_time(self.database.config.timeout, work).await;
        self.database.note(started, &outcome);
        outcome
    }

    pub async fn commit(self) -> Result<()> {
        self.end("COMMIT").await
    }

    /// Rolls back after an error, and keeps the connection if it is still good.
    pub async fn abandon(self, error: &Error) {
        if error.is_final() {
            _ = self.end("ROLLBACK").await;
        }
    }

    async fn end(mut self, sql: &str) -> Result<()> {
        in_time(self.database.config.timeout, self.connection.session.command(sql)).await?;
        self.database.put_back(self.connection);
        Ok(())
    }
}
