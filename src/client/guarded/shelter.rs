//! What a read is told when Redis can't answer it, or when its rule turns it away.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::read::Cell;
use crate::client::Client;
use crate::command::Command;
use crate::engine::is_unavailable;
use crate::engine::lease::{Attempt, Lease};
use crate::guard::Token;
use crate::resp::{self, Encode, OwnedRequest};

/// Why a read gets nothing from Redis: the label of its metric, and its error.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cause(&'static str, &'static str);

const ALLOW: Cause = Cause("allow", "TURNEDAWAY nearcache: the key does not fit its rule's allow");
const DEGRADE: Cause = Cause("degrade", "TURNEDAWAY nearcache: the key's rule is set to degrade");
const MISS_RATE: Cause =
    Cause("miss_rate", "TURNEDAWAY nearcache: the key is missing, and its rule's miss_rate is used up");
/// The read keeps the error that it has.
const OUTAGE: Cause = Cause("outage", "");

impl Client {
    /// Answers the cells that may not go to Redis.
    pub(super) fn turn_away(&self, cells: &mut [Cell]) {
        for cell in cells {
            match cell.rule {
                Some(rule) if !rule.allows(cell.key) => self.shelter(cell, ALLOW),
                Some(rule) if rule.degrade => self.shelter(cell, DEGRADE),
                _ => {}
            }
        }
    }

    pub(super) fn cover_outage(&self, cells: &mut [Cell]) {
        for cell in cells.iter_mut().filter(|cell| cell.rule.is_some() && is_unavailable(&cell.reply)) {
            self.shelter(cell, OUTAGE);
        }
    }

    fn shelter(&self, cell: &mut Cell, cause: Cause) {
        let engine = self.engine();
        let rule = cell.rule.filter(|_| engine.is_authenticated(self.handle.id));
        let get = OwnedRequest::of(&[b"GET", cell.key]);
        let read = if cell.is_get() { Command::new(get.view()) } else { cell.command };
        let may_be_stale = matches!(cause, OUTAGE | DEGRADE) && rule.is_some_and(|rule| !rule.serve_stale.is_zero());
        let stale = may_be_stale.then(|| engine.stale_reply(self.handle.id, read)).flatten();
        let fallback = rule.and_then(|rule| rule.fallback.as_ref()).filter(|_| cell.is_get());
        let (metrics, mut out) = (&self.handle.shared.metrics.guards, Vec::new());
        let (counter, reply) = match (stale, fallback) {
            (Some(stale), _) => (&metrics.stale_replies, stale),
            (None, Some(value)) => (&metrics.fallback_replies, Bytes::copy_from_slice(out.bulk(value.as_bytes()))),
            (None, None) if cause == OUTAGE => return,
            (None, None) => (&metrics.turned_away, resp::error(cause.1)),
        };
        counter.with_label_values(&[cause.0]).inc();
        (cell.reply, cell.is_sheltered, cell.is_due) = (reply, true, false);
    }

    /// Gives each nil of one read its turn under `miss_rate`. Returns when the reply may leave.
    /// The leases of the nils that will not be given are added to `unused`.
    pub(super) fn pace<'a>(&self, cells: &mut [Cell<'a>], unused: &mut Vec<(&'a [u8], Token)>) -> Instant {
        let (mut delay, mut has_failed) = (Duration::ZERO, cells.iter().any(|cell| resp::is_error(&cell.reply)));
        for cell in cells.iter_mut().filter(|cell| cell.is_get() && !cell.is_sheltered) {
            let rebuilds = cell.is_due && matches!(cell.attempt, Some(Attempt::Granted(_)));
            let is_nil = rebuilds || resp::is_null(&cell.reply);
            let Some(rule) = cell.rule.filter(|rule| rule.miss_rate > 0 && is_nil && !has_failed) else { continue };
            let turn = self.engine().book_miss(rule, if rebuilds { Duration::ZERO } else { rule.miss_wait });
            match turn {
                Some(turn) => {
                    self.handle.shared.metrics.guards.delayed_misses.inc_by(u64::from(!turn.is_zero()));
                    delay = delay.max(turn);
                }
                // The old value is served, and the lease is left to lapse, which spaces the next attempt.
                None if rebuilds => cell.attempt = None,
                None => self.shelter(cell, MISS_RATE),
            }
            has_failed = resp::is_error(&cell.reply);
        }
        for cell in cells.iter_mut().filter(|cell| has_failed || cell.is_sheltered) {
            if let Some(Attempt::Granted(Lease { holder: Some(holder), .. })) = cell.attempt.take() {
                unused.push((cell.key, holder));
            }
        }
        Instant::now() + if has_failed { Duration::ZERO } else { delay }
    }
}
