//! `[rule.origin]`: how a rule's keys stand for rows of the database.

mod query;
mod template;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub use self::query::{Parameter, Query};
pub use self::template::Template;
pub use self::tokens::{Token, TokenKind, tokens};
use super::value::{self, HOUR, MILLISECOND};
use super::{Dialect, Pattern};

/// The settings as they were written, and after loading also compiled.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Origin {
    read: Option<String>,
    keys: Option<String>,
    write: Option<String>,
    delete: Option<String>,
    write_mode: Option<WriteMode>,
    table: Option<String>,
    #[serde(deserialize_with = "value::duration")]
    ttl: Duration,
    #[serde(deserialize_with = "value::duration")]
    null_ttl: Duration,
    false_positives: f64,
    read_without_redis: bool,
    #[serde(with = "humantime_serde")]
    warm_every: Option<Duration>,
    #[serde(skip)]
    mapping: Option<Arc<Mapping>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum WriteMode {
    Through,
    Behind,
}

/// An origin that has been checked.
#[derive(Debug, PartialEq)]
pub struct Mapping {
    /// The rule's pattern as it was written.
    pub name: String,
    pub template: Template,
    pub read: Option<Query>,
    /// Returns one column for each capture.
    pub keys: Option<Query>,
    /// The same for every row, if the rule has a filter. One is safe only while the binlog tells it of new rows.
    pub filter_keys: Option<Query>,
    pub write: Option<Query>,
    pub delete: Option<Query>,
    /// `None` if the rule carries nothing to the database.
    pub write_mode: Option<WriteMode>,
    /// Its changes in the binlog invalidate the keys. It may start with a schema and a dot.
    pub table: Option<String>,
    pub ttl: Duration,
    pub null_ttl: Duration,
    pub false_positives: f64,
    /// Whether reads go to the database while Redis is unreachable.
    pub read_without_redis: bool,
    pub warm_every: Option<Duration>,
}

impl Default for Origin {
    fn default() -> Self {
        Self {
            read: None,
            keys: None,
            write: None,
            delete: None,
            write_mode: None,
            table: None,
            ttl: HOUR,
            null_ttl: Duration::from_secs(60),
            false_positives: 0.01,
            read_without_redis: false,
            warm_every: None,
            mapping: None,
        }
    }
}

impl Origin {
    pub fn mapping(&self) -> &Arc<Mapping> {
        self.mapping.as_ref().expect("loading the settings compiles each origin")
    }

    pub(super) fn compile(&mut self, pattern: &Pattern, dialect: Option<Dialect>) -> Result<()> {
        let dialect = dialect.context("an origin needs `database.url`")?;
        let template = Template::new(&pattern.to_string())?;
        self.check(dialect)?;
        let compile = |name, sql: &Option<String>| {
            let query = sql.as_deref().map(|sql| Query::new(sql, template.names(), dialect));
            query.transpose().with_context(|| format!("`origin.{name}`"))
        };
        let (read, keys) = (compile("read", &self.read)?, compile("keys", &self.keys)?);
        let (write, delete) = (compile("write", &self.write)?, compile("delete", &self.delete)?);
        let writes = write.is_some() || delete.is_some();
        for (name, query) in [("read", &read), ("write", &write), ("delete", &delete)] {
            let Some(query) = query else { continue };
            let takes_value = query.parameters.contains(&Parameter::Value);
            ensure!(takes_value || name != "write", "`origin.write` does not use :value");
            ensure!(!takes_value || name == "write", "`origin.{name}` has no :value to use");
            for (index, capture) in template.names().iter().enumerate() {
                let is_used = query.parameters.contains(&Parameter::Capture(index));
                ensure!(is_used, "`origin.{name}` does not use :{capture}");
                let must_be_exact = name == "delete" || (name == "read" && (writes || self.table.is_some()));
                let mut columns = query.exact.iter().filter(|(at, _)| *at == index).map(|(_, column)| column);
                ensure!(
                    columns.clone().next().is_some() || !must_be_exact,
                    "`origin.{name}` must have the condition `column = :{capture}`, \
                     or else other spellings of a key could outlive a change to its row"
                );
                ensure!(
                    name != "read" || self.table.is_none() || columns.any(|it| it.eq_ignore_ascii_case(capture)),
                    "with `origin.table`, <{capture}> names a column, so `read` must have `{capture} = :{capture}`"
                );
            }
        }
        if let Some(keys) = &keys {
            ensure!(keys.parameters.is_empty(), "`origin.keys` takes no parameters");
            ensure!(!template.names().is_empty(), "`origin.keys` needs a <name> in the pattern");
        }
        let filter_keys =
            keys.as_ref().zip(self.table.as_ref()).map(|(keys, it)| keys.of_every_row(it, template.names()));
        self.mapping = Some(Arc::new(Mapping {
            name: pattern.to_string(),
            template,
            read,
            keys,
            filter_keys,
            write,
            delete,
            write_mode: writes.then(|| self.write_mode.unwrap_or(WriteMode::Through)),
            table: self.table.clone(),
            ttl: self.ttl,
            null_ttl: self.null_ttl,
            false_positives: self.false_positives,
            read_without_redis: self.read_without_redis,
            warm_every: self.warm_every,
        }));
        Ok(())
    }

    fn check(&self, dialect: Dialect) -> Result<()> {
        let writes = self.write.is_some() || self.delete.is_some();
        ensure!(self.read.is_some() || self.table.is_some(), "an origin needs `read` or `table`");
        ensure!(
            self.read.is_some() || !(writes || self.keys.is_some() || self.read_without_redis),
            "`keys`, `write`, `delete` and `read_without_redis` need `origin.read`"
        );
        ensure!(writes || self.write_mode.is_none(), "`origin.write_mode` needs `write` or `delete`");
        ensure!(self.keys.is_some() || self.warm_every.is_none(), "`origin.warm_every` needs `keys`");
        ensure!(
            self.table.is_none() || dialect == Dialect::MySql,
            "`origin.table` needs the binlog of MySQL or MariaDB"
        );
        let is_wide = self.read.as_deref().is_some_and(|sql| query::is_wide(sql, dialect));
        ensure!(self.write.is_none() || !is_wide, "`origin.write` needs a `read` of one column");
        ensure!(
            (1e-6..=0.5).contains(&self.false_positives),
            "`origin.false_positives` must be between 0.000001 and 0.5"
        );
        let year = 365 * 24 * HOUR;
        value::duration_within("origin.ttl", self.ttl, MILLISECOND..=year)?;
        value::duration_within("origin.null_ttl", self.null_ttl, MILLISECOND..=year)?;
        value::duration_within("origin.warm_every", self.warm_every.unwrap_or(year), 1000 * MILLISECOND..=year)
    }
}

impl Mapping {
    /// The query that takes a value to the database, or with `None` a delete.
    pub fn carrier(&self, value: Option<&[u8]>) -> Option<&Query> {
        if value.is_some() { self.write.as_ref() } else { self.delete.as_ref() }
    }
}
