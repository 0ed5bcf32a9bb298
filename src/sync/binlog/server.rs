//! The ordinary connection beside the binlog's: it checks the settings, finds the head, and sees what has committed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, GnoInterval, Sid};
use tokio::time::sleep;

use super::position::{Coordinates, Position};
use crate::config::Config;
use crate::origin::in_time;
use crate::origin::sql::{Purpose, mysql};

const HEARTBEAT: Duration = Duration::from_millis(200);
/// With it, MariaDB sends its GTID events as they are.
const UNDERSTANDS_GTIDS: u8 = 4;

pub struct Server {
    connection: Conn,
    config: Arc<Config>,
    is_mariadb: bool,
    /// Tells it from another server behind the same name.
    identity: String,
}

/// The end of the binlog, and the databases that it leaves out.
pub struct Status {
    pub head: Coordinates,
    only: String,
    except: String,
}

impl Status {
    pub fn logs(&self, schema: &str) -> bool {
        let lists = |list: &str| list.split(',').any(|name| name == schema);
        if self.only.is_empty() { !lists(&self.except) } else { lists(&self.only) }
    }
}

impl Server {
    pub async fn connect(config: &Arc<Config>) -> Result<Self> {
        let (database, url) = (&config.database, config.database.url.as_ref().context("no `database.url`")?);
        let connecting = async {
            let mut connection = mysql::connect(database, url, Purpose::Scan).await?;
            Ok((mysql::is_mariadb(&mut connection).await?, connection))
        };
        let (is_mariadb, connection) =
            in_time(database.timeout, connecting).await.with_context(|| format!("cannot connect to {url}"))?;
        let mut server = Self { connection, config: config.clone(), is_mariadb, identity: String::new() };
        server.identity = server.value(if is_mariadb { "SELECT @@server_id" } else { "SELECT @@server_uuid" }).await?;
        // Table definitions are read back in the default quoting.
        server.query("SET sql_mode = '', sql_quote_show_create = 1").await?;
        Ok(server)
    }

    /// NULL becomes empty text.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let rows = async { Ok(self.connection.query::<mysql_async::Row, _>(sql).await?) };
        let rows = in_time(self.config.database.timeout, rows).await.with_context(|| format!("`{sql}` failed"))?;
        let text = |value| match value {
            mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy_owned(bytes),
            _ => String::new(),
        };
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    /// The last column of the first row.
    async fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.query(sql).await?.into_iter().next().and_then(|mut row| row.pop()).unwrap_or_default())
    }

    pub async fn variable(&mut self, name: &str) -> Result<String> {
        self.value(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name = '{name}'")).await
    }

    pub async fn check_settings(&mut self) -> Result<()> {
        ensure!(self.variable("log_bin").await? == "ON", "the binlog is off: start the server with --log-bin");
        let format = self.variable("binlog_format").await?;
        ensure!(matches!(&*format, "ROW" | ""), "binlog_format is {format}: set it to ROW");
        ensure!(
            self.variable("read_only").await? == "OFF" || self.variable("log_slave_updates").await? != "OFF",
            "the server is read-only and does not log what it replicates: turn on log_slave_updates"
        );
        Ok(())
    }

    pub async fn status(&mut self) -> Result<Status> {
        let is_renamed = !self.is_mariadb && self.connection.server_version() >= (8, 2, 0);
        let rows = self.query(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await?;
        let Some([file, offset, only, except, ..]) = rows.first().map(Vec::as_slice) else {
            bail!("the binlog is off")
        };
        let head = Coordinates { file: file.clone(), offset: offset.parse()? };
        Ok(Status { head, only: only.clone(), except: except.clone() })
    }

    /// The present position, and coordinates that are no earlier.
    pub async fn head(&mut self) -> Result<(Position, Coordinates)> {
        let set = if self.is_mariadb {
            Position::of_mariadb(&self.value("SELECT @@global.gtid_binlog_pos").await?)
        } else if self.variable("gtid_mode").await? == "ON" {
            Position::of_mysql(&self.value("SELECT @@global.gtid_executed").await?)
        } else {
            None
        };
        let head = self.status().await?.head;
        Ok((set.unwrap_or_else(|| Position::File { server: self.identity.clone(), at: head.clone() }), head))
    }

    /// A transaction is in the binlog before readers can see it. This waits until they can, and returns false at
    /// once on a server that doesn't tell.
    pub async fn await_visible(&mut self, position: &Position, at: &Coordinates) -> Result<bool> {
        let mut pause = Duration::from_millis(1);
        loop {
            let is_visible = match position {
                Position::File { .. } => return Ok(false),
                Position::MySql(_) => {
                    self.value(&format!("SELECT GTID_SUBSET('{}', @@global.gtid_executed)", position.set())).await?
                        == "1"
                }
                Position::MariaDb(_) => {
                    let rows = self.query("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'").await?;
                    let named = |name| rows.iter().find(|row| row[0].ends_with(name)).map(|row| row[1].clone());
                    let (file, offset) = named("_file").zip(named("_position")).context("no Binlog_snapshot_file")?;
                    Coordinates { file, offset: offset.parse()? }.has_reached(at)
                }
            };
            if is_visible {
                return Ok(true);
            }
            sleep(pause).await;
            pause = Duration::from_millis(50).min(2 * pause);
        }
    }

    /// Opens a second connection to this server, on which it sends all that follows `position`.
    pub async fn stream(&self, position: &Position) -> Result<BinlogStream> {
        let mut feed = Self::connect(&self.config).await?;
        ensure!(feed.identity == self.identity, "`database.url` leads to more than one server");
        let period = HEARTBEAT.as_nanos();
        feed.query(&format!("SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}")).await?;
        // The server drops an earlier replica that has the same number.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..1 << 31));
        let request = match position {
            Position::MariaDb(_) => {
                let state = format!("@slave_connect_state = '{}'", position.set());
                feed.query(&format!("SET @mariadb_slave_capability = {UNDERSTANDS_GTIDS}, {state}")).await?;
                request
            }
            Position::MySql(sources) => request.with_gtid().with_gtid_set(sources.iter().map(|(source, ranges)| {
                let intervals = ranges.iter().map(|range| GnoInterval::new(*range.start(), range.end() + 1));
                Sid::new(source.to_be_bytes()).with_intervals(intervals.collect())
            })),
            Position::File { at, .. } => request.with_filename(at.file.as_bytes()).with_pos(at.offset),
        };
        let stream = async { Ok(feed.connection.get_binlog_stream(request).await?) };
        let stream = in_time(self.config.database.timeout, stream).await;
        stream.context("cannot read the binlog, which takes the privilege REPLICATION SLAVE")
    }
}
