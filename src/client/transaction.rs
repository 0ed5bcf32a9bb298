//! An open MULTI. Some of its commands act on the client, and do so only if EXEC runs them.

use bytes::Bytes;

use super::Client;
use crate::command::{Command, Kind, Pinned, Session};
use crate::config::Limits;
use crate::engine::{Closed, Effect};
use crate::resp::{self, Encode, OK, OwnedRequest, QUEUED};
use crate::upstream::NodeId;

#[derive(Default)]
pub(super) struct Transaction {
    pub effect: Effect,
    /// How many commands Redis has queued, and those among them that act on the client.
    pub count: usize,
    pub on_client: Vec<(usize, OwnedRequest)>,
    /// Those whose nils an origin may fill.
    pub on_origin: Vec<(usize, OwnedRequest)>,
    /// In a Cluster the commands wait here, until EXEC shows their node.
    pub queued: Vec<OwnedRequest>,
    bytes: u64,
    pub slot: Option<u16>,
    pub failed: bool,
}

impl Transaction {
    /// Counts a command that is kept until EXEC against `limits.request`.
    pub fn charge(&mut self, request: &OwnedRequest, limits: &Limits) -> Result<(), Closed> {
        self.bytes += request.view().raw().len() as u64;
        (self.bytes <= limits.request).ok_or(Closed::RequestLimit)
    }

    /// The place of each queued SELECT, and whether it names this database.
    pub fn selections(&self, database: u32) -> impl Iterator<Item = (usize, bool)> {
        let selects = self.on_client.iter().filter(|(_, request)| request.view().is(0, "select"));
        selects.map(move |(at, select)| (*at, resp::number(select.view().arg(1)) == Some(database.into())))
    }

    /// Whether it has queued a SELECT of this database.
    pub fn selects(&self, database: u32) -> bool {
        self.selections(database).any(|(_, names_it)| names_it)
    }
}

pub(super) fn acts_on_client(kind: Kind) -> bool {
    matches!(kind, Kind::Session(Session::Select | Session::SetName | Session::GetName | Session::SetInfo))
}

/// Inside a transaction, these change the connection in ways that only its raw bytes can follow.
pub(super) fn changes_protocol(kind: Kind) -> bool {
    use Pinned::{Opaque, Sticky, Subscribe, Unsubscribe};
    matches!(
        kind,
        Kind::Pinned(Subscribe(_) | Unsubscribe(_) | Sticky | Opaque) | Kind::Session(Session::Hello | Session::Auth)
    )
}

impl Client {
    /// Takes each reply inside a transaction, and returns the one that the client gets.
    pub(super) fn follow_transaction(
        &mut self,
        node: NodeId,
        request: &OwnedRequest,
        reply: Bytes,
    ) -> Result<Bytes, Closed> {
        let Some(transaction) = &mut self.pins.transaction else { return Ok(reply) };
        let kind = Command::new(request.view()).kind;
        if reply == QUEUED {
            if acts_on_client(kind) {
                transaction.charge(request, &self.config.limits)?;
                transaction.on_client.push((transaction.count, request.clone()));
            }
            transaction.count += 1;
        }
        if kind != Kind::Pinned(Pinned::Exec) || transaction.on_client.is_empty() {
            return Ok(reply);
        }
        let mut on_client = std::mem::take(&mut transaction.on_client).into_iter().peekable();
        self.pins.on(node).private = true;
        let mut out = resp::head(&reply).to_vec();
        for (index, result) in resp::elements(&reply).enumerate() {
            let request = on_client.next_if(|&(at, _)| at == index).map(|(_, request)| request);
            let command = request.as_ref().map(|request| Command::new(request.view()));
            match (command.map(|command| (command.kind, command.request)), &self.session.name) {
                (Some((Kind::Session(Session::GetName), _)), Some(name)) if !resp::is_error(result) => {
                    out.bulk(name);
                    continue;
                }
                (Some((Kind::Session(Session::SetName), request)), _) if result == OK => {
                    self.session.rename(request.arg(2))
                }
                (Some((Kind::Session(Session::Select), request)), _) if result == OK => {
                    self.session.login.database = resp::number(request.arg(1)).unwrap_or_default() as u32;
                    self.engine().act_as(self.handle.id, &self.session.login).map_err(|_| Closed::UpstreamLost)?;
                }
                _ => {}
            }
            out.extend_from_slice(result);
        }
        Ok(out.into())
    }
}
