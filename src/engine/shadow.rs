//! Shadow mode: every read goes to Redis, while the local tier fills as usual and is compared with the replies.

use bytes::Bytes;

use super::Engine;
use super::link::LinkId;
use super::queue::OpRef;
use crate::command::{Command, MGET};
use crate::resp::{self, OwnedRequest};

/// What the local tier would have answered to a read that is on its way.
pub(super) enum Shadow {
    Whole(Bytes),
    Values(Vec<Option<Bytes>>),
}

impl Engine {
    pub(super) fn shadow_read(&mut self, op: OpRef, command: Command, link: LinkId) {
        self.forward(op, link, command.request.raw(), 1);
        let shadow = if command.spec.id == MGET.id {
            let gets = command.keys().map(|key| OwnedRequest::of(&[b"GET", key]));
            Some(Shadow::Values(gets.map(|get| self.would_answer(op, Command::new(get.view()), link)).collect()))
        } else {
            self.would_answer(op, command, link).map(Shadow::Whole)
        };
        self.shadows.extend(shadow.map(|shadow| (op, shadow)));
    }

    /// A read that would have waited, for a proof or a fetch, counts as a hit but has nothing to compare.
    fn would_answer(&mut self, op: OpRef, command: Command, link: LinkId) -> Option<Bytes> {
        let (id, read) = (op.queue as usize, self.identify(op.queue as usize, command));
        let Some((place, entry)) = self.cache.find(read).filter(|(_, entry)| self.is_usable(entry, link)) else {
            self.count_miss(command);
            self.start_fill(op, command, read, link);
            return None;
        };
        let answer = self.is_servable(entry, self.now).then(|| entry.reply().into_bytes());
        self.links[link].hit_at = self.now;
        self.metrics.shadow_hits.inc();
        let entry = self.cache.hit(place);
        if entry.deadline < self.renew_before && entry.is_worth_renewing() {
            self.renew(id, command, read, link);
        }
        answer
    }

    pub(super) fn compare_shadow(&mut self, op: OpRef, reply: &[u8]) {
        let mismatches = match self.shadows.remove(&op) {
            None => 0,
            Some(Shadow::Whole(answer)) => usize::from(answer != reply),
            Some(Shadow::Values(answers)) => {
                let differs = |(answer, value): &(Option<Bytes>, &[u8])| answer.as_ref().is_some_and(|it| it != value);
                answers.into_iter().zip(resp::elements(reply)).filter(differs).count()
            }
        };
        self.metrics.shadow_mismatches.inc_by(mismatches as u64);
    }
}
