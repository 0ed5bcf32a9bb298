//! Commands on keys that stand for rows. The database is used with the sidecar's credentials, so Redis first judges
//! whether the client may read or write the key.

use std::pin::pin;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};

use super::read::Cell;
use crate::client::{Client, Fail, Outcome};
use crate::command::{Command, Kind, Pinned};
use crate::config::{Config, Rule};
use crate::engine::{Closed, is_unavailable};
use crate::origin::{Origin, WriteError};
use crate::resp::{self, Encode, OK, OwnedRequest, Protocol, QUEUED};

/// How many keys of one client are loaded at a time.
const AT_ONCE: usize = 16;

fn error_reply(error: &anyhow::Error) -> Bytes {
    resp::error(format!("ERR nearcache: {error:#}"))
}

fn reply_of(loaded: anyhow::Result<Option<Bytes>>, protocol: Protocol) -> Bytes {
    match loaded {
        Ok(Some(value)) => std::mem::take(Vec::new().bulk(&value)).into(),
        Ok(None) => protocol.nil().into(),
        Err(error) => error_reply(&error),
    }
}

/// The reply to a GET or MGET, with each nil loaded that an origin can fill.
async fn filled(origin: &Origin, config: &Config, protocol: Protocol, read: &OwnedRequest, reply: Bytes) -> Bytes {
    let (read, mut loads) = (read.view(), Vec::new());
    let is_list = reply.starts_with(b"*");
    let values = if is_list { resp::elements(&reply).collect() } else { vec![&reply[..]] };
    for (key, value) in read.args().skip(1).zip(values) {
        let (rule, value) = (config.rule_for(key), reply.slice_ref(value));
        let rule = rule.filter(|rule| rule.reads_through() && rule.allows(key) && resp::is_null(&value));
        loads.push(async move {
            let Some(mapping) = rule.and_then(Rule::mapping) else { return value };
            reply_of(origin.load(mapping, key).await, protocol)
        });
    }
    let values: Vec<_> = stream::iter(loads).buffered(AT_ONCE).collect().await;
    match values.iter().find(|value| !is_list || resp::is_error(value)) {
        Some(only) => only.clone(),
        None => [resp::head(&reply), &values.concat()].concat().into(),
    }
}

impl Client {
    /// Replaces each nil that an origin can fill.
    pub(super) async fn read_through(&mut self, cells: &mut [Cell<'_>]) -> Result<(), Closed> {
        let (login, protocol) = (&self.session.login, self.session.protocol);
        if self.config.database.url.is_none() || login.database != self.config.upstream.url.database {
            return Ok(());
        }
        // Without Redis, nobody can say what a client with credentials of its own may read.
        let is_trusted = login.credentials.is_none() && self.engine().is_authenticated(self.handle.id);
        let (origin, mut loads) = (&self.origin.clone(), Vec::new());
        for cell in cells.iter_mut().filter(|cell| cell.is_get() && !cell.is_sheltered) {
            let Some(rule) = cell.rule.filter(|rule| rule.reads_through()) else { continue };
            let mapping = rule.mapping().expect("the rule reads");
            let is_direct = mapping.read_without_redis && is_trusted && is_unavailable(&cell.reply);
            if is_direct || resp::is_null(&cell.reply) {
                loads.push(async move {
                    let key = cell.key;
                    let value =
                        if is_direct { origin.read(mapping, key).await } else { origin.load(mapping, key).await };
                    if !(is_direct && value.is_err() && rule.covers_outages()) {
                        cell.reply = reply_of(value, protocol);
                    }
                });
            }
        }
        let mut loads = pin!(stream::iter(loads).buffer_unordered(AT_ONCE));
        let outcome = self.meanwhile(loads.as_mut().count()).await;
        // A load outlives its client, since others wait for its lease.
        loads.count().await;
        outcome.map(drop)
    }

    /// Takes the replies of a client with a pinned connection, so that WATCH and MULTI hide no rows.
    /// It goes before `follow_transaction`, while the client still has the database in which its MULTI began.
    pub(in crate::client) async fn read_through_pinned(
        &mut self,
        request: &OwnedRequest,
        reply: Bytes,
    ) -> Result<Bytes, Closed> {
        let command = Command::new(request.view());
        let reads = self.engine().reads_origin(command);
        let (origin, config, protocol) = (&*self.origin, &*self.config, self.session.protocol);
        let rows = config.upstream.url.database;
        let mut is_at_rows = self.session.login.database == rows;
        let Some(transaction) = &mut self.pins.transaction else {
            return Ok(if reads && is_at_rows {
                filled(origin, config, protocol, request, reply).await
            } else {
                reply
            });
        };
        if reads && reply == QUEUED {
            transaction.charge(request, &config.limits)?;
            transaction.on_origin.push((transaction.count, request.clone()));
        }
        let has_run = command.kind == Kind::Pinned(Pinned::Exec) && !resp::is_error(&reply) && !resp::is_null(&reply);
        if !has_run || transaction.on_origin.is_empty() {
            return Ok(reply);
        }
        let mut results: Vec<_> = resp::elements(&reply).map(|result| reply.slice_ref(result)).collect();
        let mut selections = transaction.selections(rows).peekable();
        for (index, request) in &transaction.on_origin {
            while let Some((at, names_rows)) = selections.next_if(|(at, _)| at < index) {
                if results.get(at).is_some_and(|result| *result == OK) {
                    is_at_rows = names_rows;
                }
            }
            if is_at_rows && let Some(result) = results.get_mut(*index) {
                *result = filled(origin, config, protocol, request, result.clone()).await;
            }
        }
        Ok([resp::head(&reply), &results.concat()].concat().into())
    }

    /// Runs a write to a key whose rule carries writes to the database.
    pub(super) async fn write_to_origin(&mut self, command: Command<'_>) -> Outcome {
        let (request, name) = (command.request, command.spec.name);
        let refuse = |reason: &str| Fail::error(format!("ERR nearcache: this key stands for a row, and {reason}"));
        if self.pins.transaction.is_some() {
            self.spoil_transaction().await?;
            return Err(refuse("a transaction cannot be carried to the database"));
        }
        let (key, mapping) = (request.arg(1), self.origin.mapping(request.arg(1)));
        let (mapping, value) = match (name, request.count(), &mapping) {
            ("set", 3, Some(mapping)) if mapping.write.is_some() => (mapping, Some(request.arg(2))),
            ("del" | "unlink", 2, Some(mapping)) if mapping.delete.is_some() => (mapping, None),
            ("set", 3, _) => return Err(refuse("its rule has no `write` query")),
            ("del" | "unlink", 2, _) => return Err(refuse("its rule has no `delete` query")),
            _ => return Err(refuse("only a plain SET, or a DEL of one key, can be carried to the database")),
        };
        // Redis checks rights before syntax, so this SET changes nothing. A DEL only evicts the key.
        if self.session.login.credentials.is_some() {
            let probe: &[&[u8]] =
                if value.is_some() { &[b"SET", key, b"", b"NX", b"XX"] } else { &[request.arg(0), key] };
            let verdict = self.handle.ask(probe).await?;
            if !verdict.starts_with(b"-ERR syntax error") {
                Fail::check(verdict)?;
            }
        }
        match self.origin.write(mapping, key, value).await {
            Ok(()) if value.is_some() => self.reply(OK),
            Ok(()) => self.reply(":1\r\n"),
            Err(WriteError::Refused(error)) => Err(Fail::Reply(error_reply(&error))),
            Err(WriteError::Unknown) => Err(Closed::UpstreamLost.into()),
        }
    }

    /// Makes EXEC fail, as it does after any command that could not be queued.
    async fn spoil_transaction(&mut self) -> Outcome {
        if self.is_cluster() {
            self.pins.transaction.iter_mut().for_each(|transaction| transaction.failed = true);
            return Ok(());
        }
        self.exchange(self.home(), &OwnedRequest::of(&[b"GET"])).await.map(drop)
    }
}
