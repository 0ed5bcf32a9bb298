//! GET and MGET share entries, but only for an identity that Redis lets run both.

use super::link::{Expect, LinkId};
use super::{Engine, QueueId};
use crate::clock::Time;

#[derive(Clone, Copy, Default)]
pub(super) struct Sharing {
    /// For GET and for MGET, how long the permission is taken for granted.
    until: [Time; 2],
    ask_at: Time,
    pub is_refused: bool,
}

impl Sharing {
    #[inline]
    pub fn is_granted(&self, now: Time) -> bool {
        self.until[0].min(self.until[1]) > now
    }

    #[inline]
    pub fn is_due(&self, now: Time) -> bool {
        self.ask_at <= now
    }
}

impl Engine {
    #[inline]
    pub(super) fn sharing(&self, id: QueueId) -> Sharing {
        self.identities[self.queues[id].identity as usize].sharing
    }

    /// Tries the commands on a key, if it is time to. A GET that is `being_fetched` is its own trial.
    pub(super) fn check_sharing(&mut self, key: &[u8], link: LinkId, being_fetched: bool) {
        let sharing = &mut self.identities[self.links[link].identity as usize].sharing;
        if sharing.is_due(self.now) && self.links[link].uncached.is_none() && self.config.cache.max_memory > 0 {
            sharing.ask_at = self.now + self.config.cache.max_age / 2;
            self.cache.admission.spend(2);
            if !being_fetched {
                self.request(link, &[b"GET", key], Expect::Sharing(0));
            }
            self.request(link, &[b"MGET", key], Expect::Sharing(1));
        }
    }

    /// The command is checked before the key, so any other error shows that the command is allowed.
    pub(super) fn sharing_answered(&mut self, link: LinkId, command: usize, reply: &[u8], sent: Time) {
        let is_forbidden = reply.starts_with(b"-NOPERM") && reply.ends_with(b" command\r\n");
        let is_refused = is_forbidden || reply.starts_with(b"-ERR unknown");
        let identity = &mut self.identities[self.links[link].identity as usize];
        let sharing = &mut identity.sharing;
        sharing.until[command] = if is_refused { Time::ZERO } else { sent + self.config.cache.max_age };
        // Until a refusal, MGET fills entries in the hope that there will be none.
        if is_refused && !std::mem::replace(&mut sharing.is_refused, true) {
            identity.links.iter().flatten().for_each(|&link| self.cache.flush_link(link as u32));
        }
        sharing.is_refused &= !sharing.is_granted(self.now);
    }
}
