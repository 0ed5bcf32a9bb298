//! Fills the local tier ahead of demand, with the usual read of each key's type.

use std::sync::Arc;

use bytes::Bytes;

use super::{Closed, Engine, Handle, Shared};
use crate::resp::{self, OwnedRequest, Protocol};
use crate::upstream::Login;

/// A collection with more elements is not read whole just in case.
const MAX_ELEMENTS: i64 = 10_000;
const BATCH: usize = 256;

/// For each type: the command that gives its size, and its usual read with the arguments after the key.
const READS: [(&str, &str, &str, &[&str]); 6] = [
    ("none", "STRLEN", "GET", &[]),
    ("string", "STRLEN", "GET", &[]),
    ("hash", "HLEN", "HGETALL", &[]),
    ("set", "SCARD", "SMEMBERS", &[]),
    ("list", "LLEN", "LRANGE", &["0", "-1"]),
    ("zset", "ZCARD", "ZRANGE", &["0", "-1"]),
];

impl Engine {
    pub fn is_nearly_full(&self) -> bool {
        self.cache.usage().bytes >= self.config.cache.max_memory - self.config.cache.max_memory / 8
    }
}

/// Returns how many keys it fetched. It stops early once the tier is nearly full, and the error is a reply.
pub async fn warm(shared: &Arc<Shared>, login: &Login, protocols: &[Protocol], keys: &[Bytes]) -> Result<usize, Bytes> {
    let (mut scout, mut filler) = (Handle::own(shared.clone(), login)?, Handle::own(shared.clone(), login)?);
    let lost = |_: Closed| Bytes::from_static(b"-ERR nearcache: the upstream was lost while warming\r\n");
    let mut count = 0;
    for batch in keys.chunks(BATCH) {
        let config = shared.lock().config.clone();
        if shared.lock().is_nearly_full() {
            break;
        }
        let is_cacheable = |key: &&Bytes| shared.lock().rules.find(key).is_none_or(|rule| rule.cache);
        let batch: Vec<_> = batch.iter().filter(is_cacheable).collect();
        let requests: Vec<_> = batch.iter().map(|key| OwnedRequest::of(&[b"TYPE", key])).collect();
        let types = scout.ask_all(&requests).await.map_err(lost)?;
        if let Some(error) = types.iter().find(|reply| resp::is_error(reply) && !reply.starts_with(b"-NOPERM")) {
            return Err(error.clone());
        }
        let read_of = |found: &Bytes| READS.iter().find(|(name, ..)| name.as_bytes() == resp::text(found));
        let typed: Vec<_> =
            batch.into_iter().zip(&types).filter_map(|(key, found)| Some((key, read_of(found)?))).collect();
        let requests: Vec<_> =
            typed.iter().map(|(key, (_, size, ..))| OwnedRequest::of(&[size.as_bytes(), key])).collect();
        let sizes = scout.ask_all(&requests).await.map_err(lost)?;
        let mut reads = Vec::new();
        for ((key, &(_, _, read, rest)), size) in typed.into_iter().zip(sizes) {
            let largest = if read == "GET" { config.cache.max_value as i64 } else { MAX_ELEMENTS };
            if resp::integer(&size).is_some_and(|size| size <= largest) {
                let args: Vec<_> =
                    [read.as_bytes(), key].into_iter().chain(rest.iter().map(|arg| arg.as_bytes())).collect();
                reads.push(OwnedRequest::of(&args));
            }
        }
        for &protocol in protocols {
            {
                let queue = &mut shared.lock().queues[filler.id];
                (queue.protocol, queue.bypass, queue.is_eager) = (protocol, false, true);
            }
            for reads in reads.chunks(16) {
                filler.ask_all(reads).await.map_err(lost)?;
            }
        }
        count += reads.len();
    }
    Ok(count)
}
