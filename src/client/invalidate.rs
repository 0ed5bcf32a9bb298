//! `NEARCACHE INVALIDATE`: deletes the keys that match a glob, on every shard, with the client's own rights.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Client, Fail, Outcome};
use crate::engine::{Handle, OWN_PREFIX, lease};
use crate::resp::{self, OwnedRequest};
use crate::upstream::NodeId;

/// How many keys one SCAN looks at.
const BATCH: &[u8] = b"1000";
/// A key that moves to a shard that was already scanned would be missed, so a change of topology means another pass.
const PASSES: usize = 3;

impl Client {
    /// Returns how many keys it deleted.
    pub(super) async fn invalidate(&mut self, pattern: &[u8]) -> Outcome<u64> {
        let mut handle = Handle::own(self.handle.shared.clone(), &self.session.login).map_err(Fail::Reply)?;
        let mut deleted = 0;
        for _ in 0..PASSES {
            let (masters, epoch) = {
                let engine = self.engine();
                (engine.topology().masters(), engine.topology().epoch)
            };
            for node in masters {
                // A key that is being loaded is missing, so only its lease's record can be found.
                if self.config.rules.iter().any(|rule| rule.lease().is_some())
                    && let Err(closed @ Fail::Closed(_)) =
                        self.sweep(&mut handle, node, &lease::records(pattern), true).await
                {
                    return Err(closed);
                }
                deleted += self.sweep(&mut handle, node, pattern, false).await?;
            }
            if self.engine().topology().epoch == epoch {
                return Ok(deleted);
            }
        }
        Err(Fail::error("ERR nearcache: slots kept moving, so some keys may remain; send INVALIDATE again"))
    }

    /// Deletes from one node either the proxy's `own` keys or the others.
    async fn sweep(&mut self, handle: &mut Handle, node: NodeId, pattern: &[u8], own: bool) -> Outcome<u64> {
        let (mut cursor, mut deleted) = (b"0".to_vec(), 0);
        loop {
            let (started, scan) =
                (Instant::now(), OwnedRequest::of(&[b"SCAN", &cursor, b"MATCH", pattern, b"COUNT", BATCH]));
            let reply = Fail::check(self.exchange(node, &scan).await?)?;
            let mut parts = resp::elements(&reply);
            cursor = parts.next().map_or(&b"0"[..], resp::text).to_vec();
            let keys = resp::elements(parts.next().unwrap_or_default()).map(resp::text);
            let unlink: Vec<_> =
                [&b"UNLINK"[..]].into_iter().chain(keys.filter(|key| key.starts_with(OWN_PREFIX) == own)).collect();
            if unlink.len() > 1 {
                let count = resp::integer(&Fail::check(handle.ask(&unlink).await?)?).unwrap_or(0) as u64;
                self.handle.shared.metrics.guards.invalidated_keys.inc_by(if own { 0 } else { count });
                deleted += count;
            }
            if cursor == b"0" {
                return Ok(deleted);
            }
            // Resting as long as the batch took leaves the node at least half of its time.
            self.meanwhile(sleep(started.elapsed().max(Duration::from_millis(1)))).await?;
        }
    }
}
