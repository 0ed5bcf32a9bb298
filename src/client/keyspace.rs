//! KEYS, SCAN and RANDOMKEY: over every shard, and without the keys that the proxy stores.

use bytes::Bytes;

use super::{Client, Fail, Outcome};
use crate::command::Command;
use crate::engine::OWN_PREFIX;
use crate::resp::{self, Encode, OwnedRequest, Request};

/// In a Cluster, the low bits of a SCAN cursor number the shard.
const SHARD_BITS: u32 = 10;
/// How often RANDOMKEY draws from a shard before it gives up on finding a key that is not the proxy's.
const DRAWS: usize = 100;

fn is_visible(key: &&[u8]) -> bool {
    !resp::text(key).starts_with(OWN_PREFIX)
}

impl Client {
    /// One page of a SCAN: the next cursor, and the keys.
    pub(super) async fn scan(&mut self, request: Request<'_>) -> Outcome<(u64, Vec<Bytes>)> {
        let (masters, mut args) = (self.engine().topology().masters(), request.args().collect::<Vec<_>>());
        let bits = if self.is_cluster() { SHARD_BITS } else { 0 };
        let parse = |text: &[u8]| str::from_utf8(text).ok()?.parse::<u64>().ok();
        // A cursor that is no number goes to Redis as it is, for Redis's own error.
        let shard = parse(args[1]).map_or(0, |cursor| cursor % (1 << bits));
        let own = parse(args[1]).map(|cursor| (cursor >> bits).to_string());
        args[1] = own.as_ref().map_or(args[1], |own| own.as_bytes());
        let &node = masters.get(shard as usize).ok_or_else(|| Fail::error("ERR invalid cursor"))?;
        let reply = Fail::check(self.exchange(node, &OwnedRequest::of(&args)).await?)?;
        let mut parts = resp::elements(&reply);
        let next = match parts.next().map(resp::text).and_then(parse) {
            Some(cursor @ 1..) => cursor << bits | shard,
            _ => (shard + 1) % masters.len() as u64,
        };
        let keys = resp::elements(parts.next().unwrap_or_default()).filter(is_visible);
        Ok((next, keys.map(|key| reply.slice_ref(resp::text(key))).collect()))
    }

    pub(super) async fn list_keys(&mut self, command: Command<'_>) -> Outcome {
        let mut masters = self.engine().topology().masters();
        let (args, mut out): (Vec<_>, _) = (command.request.args().collect(), Vec::new());
        match command.spec.name {
            "keys" => {
                let replies = self.ask_all(&masters, &OwnedRequest::of(&args)).await?;
                let replies = replies.into_iter().map(Fail::check).collect::<Outcome<Vec<_>>>()?;
                let keys = replies.iter().flat_map(|reply| resp::elements(reply)).filter(is_visible);
                out.array(keys.clone().count());
                keys.for_each(|key| out.extend_from_slice(key));
            }
            "scan" => {
                let (next, keys) = self.scan(command.request).await?;
                out.array(2).bulk(next.to_string().as_bytes()).array(keys.len());
                keys.iter().for_each(|key| _ = out.bulk(key));
            }
            _ => {
                fastrand::shuffle(&mut masters);
                out = self.session.protocol.nil().into();
                for node in masters {
                    for _ in 0..DRAWS {
                        match Fail::check(self.exchange(node, &OwnedRequest::of(&args)).await?)? {
                            key if resp::is_null(&key) => break,
                            key if is_visible(&&key[..]) => return self.reply(key),
                            _ => {}
                        }
                    }
                }
            }
        }
        self.reply(out)
    }
}
