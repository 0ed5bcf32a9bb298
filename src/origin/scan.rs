//! Streams a rule's `keys` query on a connection of its own, outside the pool.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::Origin;
use super::sql::{Arguments, Purpose, Rows, Session};
use crate::config::{Mapping, Query};

/// The longest wait for the first row, or for the next.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Scan<'a> {
    session: Box<dyn Session>,
    mapping: &'a Mapping,
    query: &'a Query,
}

impl Origin {
    pub async fn scan<'a>(&self, mapping: &'a Mapping, query: &'a Option<Query>) -> Result<Scan<'a>> {
        let query = query.as_ref().context("the rule has no `keys` query")?;
        Ok(Scan { session: self.database().connect(Purpose::Scan).await.context("the database")?, mapping, query })
    }
}

async fn patiently<T>(work: impl Future<Output = super::sql::Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.context("the `keys` query is silent")?.context("the `keys` query")
}

impl Scan<'_> {
    pub async fn count(&mut self) -> Result<u64> {
        let query = Query::plain(format!("SELECT COUNT(*) FROM ({}) AS listed", self.query.sql));
        let found = patiently(super::sql::read(&mut *self.session, &query, &[])).await?;
        Ok(String::from_utf8(found.value.unwrap_or_default())?.parse()?)
    }

    /// A row with a NULL or empty column has no key.
    pub async fn keys(&mut self) -> Result<BoxStream<'_, Result<Vec<u8>>>> {
        let Rows { columns, stream } = patiently(self.session.rows(self.query, Arguments::default())).await?;
        let (template, names) = (&self.mapping.template, self.mapping.template.names());
        ensure!(columns.len() == names.len(), "the `keys` query must return one column for each <name>");
        // Columns go by name if they all bear one of a capture, and otherwise in order.
        let named = names.iter().map(|name| columns.iter().position(|(column, _)| column.eq_ignore_ascii_case(name)));
        let order = named.collect::<Option<Vec<_>>>().unwrap_or_else(|| (0..names.len()).collect());
        let rows = stream::try_unfold(stream, |mut stream| async {
            Ok(patiently(stream.try_next()).await?.map(|row| (row, stream)))
        });
        let keys = rows.try_filter_map(move |row| {
            let captures = order.iter().map(|&at| row[at].as_ref().filter(|capture| !capture.is_empty()));
            std::future::ready(Ok(captures.collect::<Option<Vec<_>>>().map(|captures| template.key(&captures))))
        });
        Ok(keys.boxed())
    }
}
