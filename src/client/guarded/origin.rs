//! Commands on keys that stand for rows. The database is used with the sidecar's credentials, so Redis first judges
//! whether the client may read or write the key.

use std::pin::pin;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};

use super::read::Cell;
use crate::client::{Client, Fail, Outcome};
use crate::command::Command;
use crate::engine::{Closed, is_unavailable};
use crate::origin::WriteError;
use crate::resp::{self, Encode, OK, OwnedRequest, Shape};

/// How many keys of one client are loaded at a time.
const AT_ONCE: usize = 16;

fn error_reply(error: &anyhow::Error) -> Bytes {
    let mut reply = Vec::new();
    reply.error(format!("ERR nearcache: {error:#}"));
    reply.into()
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
                    cell.reply = match value {
                        Ok(Some(value)) => std::mem::take(Vec::new().bulk(&value)).into(),
                        Ok(None) => protocol.render(b"_\r\n", Shape::Plain).into(),
                        Err(_) if is_direct && rule.covers_outages() => return,
                        Err(error) => error_reply(&error),
                    };
                });
            }
        }
        let mut loads = pin!(stream::iter(loads).buffer_unordered(AT_ONCE));
        let outcome = self.meanwhile(loads.as_mut().count()).await;
        // A load outlives its client, since others wait for its lease.
        loads.count().await;
        outcome.map(drop)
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
            Ok(_) if value.is_some() => self.reply(OK),
            Ok(was_there) => self.reply(format!(":{}\r\n", u8::from(was_there))),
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
