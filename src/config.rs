//! Settings: what an operator can choose, and the defaults.
//! Flags override `NEARCACHE_SECTION__KEY` variables, which override the file.

mod allow;
mod cache;
mod database;
mod lifecycle;
mod limits;
mod listen;
mod locks;
mod log;
mod origin;
mod pattern;
mod rule;
mod secret;
mod sources;
#[cfg(test)]
mod tests;
mod upstream;
mod url;
mod value;

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::available_parallelism;

use anyhow::{Context, Result};
use serde::Deserialize;

pub use self::allow::Allow;
pub use self::cache::{Cache, Coherence, Consistency};
pub use self::database::{Database, DatabaseTls, DatabaseUrl, Dialect, Journal, Worker};
pub use self::lifecycle::{Shutdown, Warm};
pub use self::limits::Limits;
pub use self::listen::{Address, Admin, Listen, Mode};
pub use self::locks::Locks;
pub use self::log::{Format, Log};
pub use self::origin::{Mapping, Origin, Parameter, Query, Token, TokenKind, WriteMode, tokens};
pub use self::pattern::Pattern;
pub use self::rule::{ReadFrom, Rule};
pub use self::secret::{Credentials, Secret};
pub use self::sources::Flags;
pub use self::upstream::{Tls, Upstream};
pub use self::url::{Endpoint, Url};

/// Every setting of one sidecar.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Threads that serve clients. The default is the CPU quota, at most 4.
    pub workers: usize,
    pub listen: Listen,
    pub admin: Admin,
    pub upstream: Upstream,
    pub cache: Cache,
    pub limits: Limits,
    pub locks: Locks,
    pub warm: Warm,
    pub shutdown: Shutdown,
    pub log: Log,
    pub database: Database,
    pub journal: Journal,
    pub sync: Worker,
    /// In the order of the file; the first that matches a key applies.
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            workers: available_parallelism().map_or(1, NonZero::get).min(4),
            listen: Listen::default(),
            admin: Admin::default(),
            upstream: Upstream::default(),
            cache: Cache::default(),
            limits: Limits::default(),
            locks: Locks::default(),
            warm: Warm::default(),
            shutdown: Shutdown::default(),
            log: Log::default(),
            database: Database::default(),
            journal: Journal::default(),
            sync: Worker::default(),
            rules: Vec::new(),
        }
    }
}

impl Config {
    /// Reads the file and the password files afresh, applies `env` and `flags`, and checks the result.
    ///
    /// An error names the key or variable at fault and never holds a password. Print it with `{:#}`.
    pub fn load(flags: &Flags, env: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut config = sources::merge(flags, env)?;
        config.listen.read_password()?;
        config.upstream.read_passwords()?;
        config.prepare_origins()?;
        config.check()?;
        Ok(config)
    }

    /// Loads with this process's variables. Those that are not Unicode can't be ours.
    pub fn from_process(flags: &Flags) -> Result<Self> {
        let text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
        Self::load(flags, std::env::vars_os().filter_map(text))
    }

    /// The files that the settings name and that a reload reads again.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let Upstream { password_file, sentinel_password_file, tls, .. } = &self.upstream;
        let files = [
            &self.listen.password_file,
            password_file,
            sentinel_password_file,
            &tls.ca_file,
            &tls.cert_file,
            &tls.key_file,
            &self.database.password_file,
        ];
        files.into_iter().flatten()
    }

    /// Takes from `running` all that only a restart can change, and returns the keys that differed.
    pub fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(key: &'static str, new: &mut T, old: &T) -> Option<&'static str> {
            (std::mem::replace(new, old.clone()) != *old).then_some(key)
        }
        // Credentials that came with another address are not shown to the old one.
        let is_elsewhere = self.upstream.url.to_string() != running.upstream.url.to_string();
        let differed = [
            keep("workers", &mut self.workers, &running.workers),
            keep("listen.addresses", &mut self.listen.addresses, &running.listen.addresses),
            keep("listen.mode", &mut self.listen.mode, &running.listen.mode),
            keep("admin.address", &mut self.admin, &running.admin),
            keep("cache.coherence", &mut self.cache.coherence, &running.cache.coherence),
            keep("cache.channel", &mut self.cache.channel, &running.cache.channel),
            keep("locks.nodes", &mut self.locks, &running.locks),
            keep("log", &mut self.log, &running.log),
            keep("journal", &mut self.journal, &running.journal),
            keep("sync.group", &mut self.sync.group, &running.sync.group),
            is_elsewhere.then(|| keep("upstream.url", &mut self.upstream, &running.upstream)).flatten(),
        ];
        differed.into_iter().flatten().collect()
    }

    /// The first rule that matches a key. The engine's `Rules` is the same, made for the hit path.
    pub fn rule_for(&self, key: &[u8]) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.pattern.matches(key))
    }

    /// The origins of the rules that have one.
    pub fn mappings(&self) -> impl Iterator<Item = &Arc<Mapping>> {
        self.rules.iter().filter_map(Rule::mapping)
    }

    /// Whether a key has this origin, and not an earlier rule.
    pub fn is_key_of(&self, mapping: &Mapping, key: &[u8]) -> bool {
        self.rule_for(key).and_then(Rule::mapping).is_some_and(|found| std::ptr::eq(&**found, mapping))
    }

    fn prepare_origins(&mut self) -> Result<()> {
        self.database.prepare()?;
        self.journal.prepare()?;
        let dialect = self.database.url.as_ref().map(|url| url.dialect);
        for (index, rule) in self.rules.iter_mut().enumerate() {
            rule.compile_origin(dialect).with_context(|| format!("`rule[{index}]`, {}", rule.pattern))?;
        }
        self.sync.check()
    }

    fn check(&self) -> Result<()> {
        value::count_within("workers", self.workers, 1..=256)?;
        self.listen.check()?;
        self.upstream.check()?;
        self.check_loop()?;
        self.cache.check()?;
        self.locks.check()?;
        for (index, rule) in self.rules.iter().enumerate() {
            value::count_within(&format!("rule[{index}].copies"), rule.copies, 0..=64)?;
            rule.check_guards(index)?;
            let needs_tracking = rule.copies > 0 || rule.consistency == Some(Consistency::Strict);
            anyhow::ensure!(
                !needs_tracking || self.cache.coherence == Coherence::Tracking,
                "`rule[{index}]` has copies or strict consistency, which `cache.coherence = \"pubsub\"` can't give"
            );
        }
        self.limits.check()
    }

    fn check_loop(&self) -> Result<()> {
        for endpoint in &self.upstream.url.endpoints {
            let address = endpoint.to_string().replace("localhost:", "127.0.0.1:").parse().map(Address::Tcp);
            let is_own = address.is_ok_and(|address| self.listen.addresses.contains(&address));
            anyhow::ensure!(!is_own, "`upstream.url` names {endpoint}, which is the sidecar's own `listen.addresses`");
        }
        Ok(())
    }
}
