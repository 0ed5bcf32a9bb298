//! Which reads get a nil and which wait. A connection that holds any lease never waits, so no two can wait for
//! each other, and its SET is never stuck behind one of its own reads.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout};

use super::read::Cell;
use crate::client::Client;
use crate::clock::Time;
use crate::engine::lease::{self, Attempt, Terms};
use crate::engine::{Engine, Handle};
use crate::guard::{LoadKey, Token};
use crate::resp;

/// How often a read is repeated at once because its key came and went.
const PROMPT_ROUNDS: u32 = 8;
/// The most leases that a connection gives up when it closes. Older ones lapse.
const MAX_HELD: usize = 1024;

/// The leases that a connection took, oldest first. Some may have ended.
#[derive(Default)]
pub(in crate::client) struct Held(VecDeque<Holding>);

struct Holding {
    key: Bytes,
    load: LoadKey,
    holder: Token,
    until: Time,
}

/// One run of reads, across its rounds.
pub(super) struct Claims {
    pub holder: Token,
    pub since: Instant,
    pub rounds: u32,
    pub has_waited: bool,
}

impl Holding {
    fn stands(&self, engine: &mut Engine) -> bool {
        self.until > engine.now() && engine.loads().is_held(self.load, self.holder)
    }
}

impl Held {
    fn any(&mut self, engine: &mut Engine) -> bool {
        while self.0.back().is_some_and(|holding| !holding.stands(engine)) {
            self.0.pop_back();
        }
        !self.0.is_empty()
    }
}

impl Cell<'_> {
    fn terms(&self) -> Option<Terms> {
        let is_wanted = self.is_get() && !self.is_sheltered && (self.is_due || resp::is_null(&self.reply));
        let rule = self.rule.filter(|rule| is_wanted && !rule.reads_through())?;
        Some(Terms { lease: rule.lease()?, rebuild_within: rule.rebuild_within() })
    }
}

/// Whether Redis will never run the proxy's scripts for this user.
pub(super) fn is_forbidden(reply: &[u8]) -> bool {
    let says = |text: &str| memchr::memmem::find(reply, text.as_bytes()).is_some();
    resp::is_error(reply)
        && ["NOPERM", "unknown command", "ACL failure", "user executing the script"].into_iter().any(says)
}

impl Claims {
    /// Asks for the lease of each key that is missing or due.
    pub async fn ask(&mut self, mut handle: Handle, cells: &mut [Cell<'_>]) {
        let keys: Vec<_> = cells.iter().filter_map(|cell| Some((cell.key, cell.terms()?))).collect();
        let Some(patience) = keys.iter().map(|(_, terms)| terms.lease).min() else { return };
        let attempts = timeout(patience, lease::try_take(&mut handle, self.holder, &keys)).await;
        let mut attempts = attempts.ok().and_then(Result::ok).unwrap_or_default().into_iter();
        for cell in cells.iter_mut().filter(|cell| cell.terms().is_some()) {
            cell.attempt = attempts.next().or(Some(Attempt::Failed(Bytes::new())));
        }
        self.rounds += 1;
    }

    fn patience(&self, cell: &Cell) -> Duration {
        cell.terms().map_or(Duration::ZERO, |terms| terms.lease.saturating_sub(self.since.elapsed()))
    }

    pub async fn wait(&mut self, cell: &mut Cell<'_>) {
        let patience = self.patience(cell);
        if let Some(Attempt::Busy(_, left, watch)) = &mut cell.attempt {
            watch.changed(patience.min(*left)).await;
            (self.rounds, self.has_waited) = (0, true);
        }
    }
}

impl Client {
    /// The first cell that has to be read again, at once or after a wait.
    pub(super) fn first_unsettled(&mut self, claims: &Claims, cells: &[Cell]) -> Option<usize> {
        let is_granted = |cell: &Cell| matches!(cell.attempt, Some(Attempt::Granted(_)));
        let may_wait = !cells.iter().any(is_granted) && !self.held.any(&mut self.handle.shared.lock());
        cells.iter().position(|cell| match cell.attempt {
            _ if cell.is_due => false,
            Some(Attempt::Present) => claims.rounds < PROMPT_ROUNDS,
            Some(Attempt::Busy(..)) => may_wait && !claims.patience(cell).is_zero(),
            _ => false,
        })
    }

    /// Records the loads that these cells start.
    pub(super) fn hand_out_nils(&mut self, claims: &Claims, cells: &mut [Cell]) {
        let (mut engine, metrics) = (self.handle.shared.lock(), &self.handle.shared.metrics.guards);
        let count = |outcome| metrics.leases.with_label_values(&[outcome]).inc();
        for cell in cells {
            let (Some(terms), Some(attempt)) = (cell.terms(), &cell.attempt) else {
                let is_value =
                    cell.is_get() && !cell.is_sheltered && cell.reply.starts_with(b"$") && !resp::is_null(&cell.reply);
                if claims.has_waited && is_value && cell.rule.is_some_and(|rule| rule.lease().is_some()) {
                    count("waited");
                }
                continue;
            };
            let (load, now) = (engine.load_key(self.handle.id, cell.key), engine.now());
            let (outcome, lease) = match attempt {
                // Reads that run together share a holder, and only the first of them rebuilds.
                Attempt::Granted(_) if cell.is_due && engine.loads().is_held(load, claims.holder) => continue,
                Attempt::Granted(lease) if cell.is_due => ("rebuild", Some(lease)),
                _ if cell.is_due => continue,
                Attempt::Granted(lease) => ("granted", Some(lease)),
                Attempt::Busy(lease, ..) if claims.patience(cell).is_zero() => ("timeout", Some(lease)),
                Attempt::Busy(lease, ..) => ("holder", Some(lease)),
                Attempt::Lapsed(lease) => ("lapsed", Some(lease)),
                Attempt::Other => continue,
                Attempt::Failed(reply) if is_forbidden(reply) => {
                    count("forbidden");
                    continue;
                }
                Attempt::Failed(_) | Attempt::Present => ("failed", None),
            };
            let (generation, holder) = (lease.map(|lease| lease.generation), lease.and_then(|lease| lease.holder));
            let is_recorded = engine.loads().begin(load, self.handle.id, generation, holder, terms.lease, now);
            count(if is_recorded { outcome } else { "unrecorded" });
            if let Some(holder) = holder {
                self.held.0.drain(..self.held.0.len().saturating_sub(MAX_HELD - 1));
                let key = Bytes::copy_from_slice(cell.key);
                self.held.0.push_back(Holding { key, load, holder, until: now + terms.lease });
            }
            cell.reply = self.session.protocol.nil().into();
        }
    }

    /// Passes a closing connection's leases on, each to one waiter.
    pub(in crate::client) async fn give_up_leases(&mut self) {
        let mut held = std::mem::take(&mut self.held.0);
        held.retain(|holding| holding.load.0 == self.session.login.database && holding.stands(&mut self.engine()));
        let leases: Vec<_> = held.iter().map(|holding| (&holding.key[..], holding.holder)).collect();
        if !leases.is_empty() {
            _ = timeout(self.config.upstream.connect_timeout, lease::abandon(&mut self.handle.twin(), &leases)).await;
        }
    }

    pub(super) async fn release_leases(&self, leases: &[(&[u8], Token)]) {
        if !leases.is_empty() {
            _ = timeout(self.config.upstream.connect_timeout, lease::release(&mut self.handle.twin(), leases)).await;
        }
    }
}
