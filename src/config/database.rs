//! `[database]`, `[journal]` and `[sync]`: what the rules with an origin share.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::value::{self, HOUR, MILLISECOND};
use super::{Endpoint, Secret, Tls, Upstream, Url, secret};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Database {
    pub url: Option<DatabaseUrl>,
    /// Holds the password, in place of one in the URL.
    pub password_file: Option<PathBuf>,
    pub tls: DatabaseTls,
    /// PEM roots to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The most connections in the pool.
    pub connections: usize,
    /// A connection that is unused for this long is closed.
    #[serde(deserialize_with = "value::duration")]
    pub idle_timeout: Duration,
    /// For one read or one write, and also for the wait for its turn.
    #[serde(deserialize_with = "value::duration")]
    pub timeout: Duration,
    /// Reads and writes a second.
    pub rate: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum DatabaseTls {
    Off,
    Verified,
    Unverified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    MySql,
    Postgres,
}

/// `Display` leaves out the credentials, and no error quotes the text.
#[derive(Clone, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub dialect: Dialect,
    pub endpoint: Endpoint,
    pub user: String,
    pub password: Option<Secret>,
    pub name: String,
}

/// Where write-behind keeps the writes that the database has yet to get.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Journal {
    /// A Redis other than the upstream.
    #[serde(deserialize_with = "some_url")]
    pub url: Option<Url>,
    pub password_file: Option<PathBuf>,
    /// With this many writes waiting, the next is refused.
    pub max_writes: usize,
}

/// The worker, `nearcache sync`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    /// Sidecars and workers of one group share a journal, filters, a binlog position and a leader.
    pub group: String,
    /// Further behind the binlog than this, the worker invalidates whole rules and skips ahead.
    #[serde(deserialize_with = "value::duration")]
    pub max_lag: Duration,
    /// Keys a second that a warm-up visits.
    pub warm_rate: usize,
}

impl Default for Database {
    fn default() -> Self {
        Self {
            url: None,
            password_file: None,
            tls: DatabaseTls::Off,
            ca_file: None,
            connections: 4,
            idle_timeout: Duration::from_secs(10),
            timeout: Duration::from_secs(2),
            rate: 1000,
        }
    }
}

impl Default for Journal {
    fn default() -> Self {
        Self { url: None, password_file: None, max_writes: 1_000_000 }
    }
}

impl Default for Worker {
    fn default() -> Self {
        Self { group: "default".into(), max_lag: Duration::from_secs(30), warm_rate: 500 }
    }
}

impl Database {
    pub(super) fn prepare(&mut self) -> Result<()> {
        if let Some(url) = &mut self.url {
            let file = self.password_file.as_deref();
            secret::read(&mut url.password, file, "database.password_file", "a password in `database.url`")?;
            let is_text = url.password.as_ref().is_none_or(|password| str::from_utf8(password.expose()).is_ok());
            ensure!(is_text, "the database's password is not UTF-8");
        }
        ensure!(
            self.ca_file.is_none() || self.tls == DatabaseTls::Verified,
            "`database.ca_file` is set, but would not be used: set `database.tls` to \"verified\""
        );
        value::count_within("database.connections", self.connections, 1..=1024)?;
        value::count_within("database.rate", self.rate, 1..=10_000_000)?;
        value::duration_within("database.idle_timeout", self.idle_timeout, MILLISECOND..=HOUR)?;
        value::duration_within("database.timeout", self.timeout, MILLISECOND..=HOUR)
    }
}

impl Journal {
    /// The journal's own Redis, if it has one. It takes the upstream's timeouts, TLS files and sentinel credentials.
    pub fn upstream(&self, main: &Upstream) -> Option<Upstream> {
        let url = self.url.clone()?;
        Some(Upstream { tls: if url.tls { main.tls.clone() } else { Tls::default() }, url, ..main.clone() })
    }

    pub(super) fn prepare(&mut self) -> Result<()> {
        let file = self.password_file.as_deref();
        match &mut self.url {
            Some(url) => secret::read(&mut url.password, file, "journal.password_file", "a password in `journal.url`")?,
            None => ensure!(file.is_none(), "`journal.password_file` needs `journal.url`"),
        }
        value::count_within("journal.max_writes", self.max_writes, 1..=1_000_000_000)
    }
}

impl Worker {
    pub(super) fn check(&self) -> Result<()> {
        let is_plain = self.group.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        ensure!(is_plain && !self.group.is_empty(), "`sync.group` must be made of letters, digits, `-`, `_` and `.`");
        value::count_within("sync.warm_rate", self.warm_rate, 1..=10_000_000)?;
        value::duration_within("sync.max_lag", self.max_lag, 100 * MILLISECOND..=24 * HOUR)
    }
}

fn some_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    value::parsed(deserializer).map(Some)
}

impl DatabaseUrl {
    fn parse(text: &str) -> Result<Self> {
        const EXPECTED: &str = "expected a URL such as mysql://user:password@host/name";
        let (scheme, rest) = text.trim().split_once("://").context(EXPECTED)?;
        let (dialect, port, feature, is_built) = match scheme.to_ascii_lowercase().as_str() {
            "mysql" | "mariadb" => (Dialect::MySql, 3306, "mysql", cfg!(feature = "mysql")),
            "postgres" | "postgresql" => (Dialect::Postgres, 5432, "postgres", cfg!(feature = "postgres")),
            _ => bail!("expected the scheme mysql or postgres"),
        };
        ensure!(is_built, "this nearcache was built without the Cargo feature `{feature}`");
        let (credentials, location) = rest.rsplit_once('@').context(EXPECTED)?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        ensure!(!location.contains(['?', '#']), "expected a URL without a query: TLS is set by `database.tls`");
        let (host, name) = location.split_once('/').context(EXPECTED)?;
        ensure!(!user.is_empty() && !name.is_empty(), EXPECTED);
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let password = (!password.is_empty()).then(|| Vec::from_iter(percent_decode_str(password))[..].into());
        Ok(Self { dialect, endpoint: Endpoint::parse(host, port)?, user: decode(user), password, name: decode(name) })
    }
}

impl<'de> Deserialize<'de> for DatabaseUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.dialect == Dialect::MySql { "mysql" } else { "postgres" };
        write!(f, "{scheme}://{}/{}", self.endpoint, self.name)
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
