//! What an origin does with the record that holds a key's lease. Voiding a lease deletes its record, so the field
//! `absent`, which says until when the key is known to have no row, ends with any invalidation too.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;

use super::Origin;
use super::redis::{Unanswered, refusal};
use crate::config::Mapping;
use crate::engine::lease::{self, Attempt, Lease, Terms};
use crate::guard::Token;
use crate::resp;

/// By how much a TTL is lengthened at most, unless the rule has a `ttl_jitter`.
const JITTER: f64 = 0.1;
/// What a lease allows for beyond the database's own limit.
const LEASE_MARGIN: Duration = Duration::from_millis(500);

/// Returns the value, 1 for no value, or 0 if it has to be loaded. A lease that has lapsed goes to one successor.
const PEEK: &str = "--nearcache:peek
local value = redis.pcall('GET', KEYS[1])
if value then return type(value) == 'string' and value or 1 end
local time, record = redis.call('TIME'), redis.call('HMGET', KEYS[2], 'absent', 'holder', 'ends')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if record[1] and record[1] - now > 0 then
  if record[2] then redis.call('HDEL', KEYS[2], 'holder') redis.call('PEXPIREAT', KEYS[2], record[1]) end
  return 1
end
if record[2] and record[3] - now <= 0 then redis.call('DEL', KEYS[2]) end
return 0";

/// Arguments: the generation, whether to replace a value, the TTL, and the value unless there is no row.
const STORE: &str = "--nearcache:store
if redis.call('HGET', KEYS[2], 'generation') ~= ARGV[1] then return 2 * redis.call('HEXISTS', KEYS[2], 'writer') end
redis.call('DEL', KEYS[2])
if ARGV[2] == '0' and redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
if ARGV[4] then redis.call('SET', KEYS[1], ARGV[4], 'PX', ARGV[3]) return 1 end
local time = redis.call('TIME')
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[2], 'absent', string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[3]))
return redis.call('PEXPIRE', KEYS[2], ARGV[3])";

const SEIZE: &str = "--nearcache:store
local time = redis.call('TIME')
local ends = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[2])
redis.call('DEL', KEYS[1], KEYS[2])
redis.call('HSET', KEYS[2], 'generation', ARGV[1], 'holder', ARGV[1], 'ends', ends, 'writer', 1)
return redis.call('PEXPIRE', KEYS[2], 2 * ARGV[2])";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Existing {
    Keep,
    Replace,
}

pub(super) enum Stored {
    Yes,
    No,
    /// No, because a writer has seized the key since, and has yet to store it.
    Seized,
}

impl Origin {
    /// A load waits for its turn, and then for the database.
    pub(super) fn lease_time(&self, key: &[u8]) -> Duration {
        let config = self.config();
        (2 * config.database.timeout + LEASE_MARGIN).max(config.rule_for(key).map_or(Duration::ZERO, |rule| rule.lease))
    }

    /// What Redis knows the key to read as, if it does.
    pub(super) async fn peek(&self, key: &[u8]) -> Result<Option<Option<Bytes>>> {
        let reply = self.redis.eval(PEEK, &[key, &lease::record(key)], &[]).await?;
        Ok(match resp::integer(&reply) {
            Some(0) => None,
            Some(_) => Some(None),
            None => Some(Some(reply.slice_ref(resp::text(&reply)))),
        })
    }

    /// Asks once for the lease of a key that is missing, or that has less than `rebuild_within` to live.
    pub(super) async fn try_lease(&self, key: &[u8], rebuild_within: Duration) -> Result<Attempt> {
        let (mut handle, terms) = (self.redis.handle().await?, Terms { lease: self.lease_time(key), rebuild_within });
        match lease::try_take(&mut handle, lease::new_token(), &[(key, terms)]).await.map_err(|_| Unanswered)?.remove(0)
        {
            Attempt::Failed(reply) => Err(refusal(&reply)),
            attempt => Ok(attempt),
        }
    }

    pub(super) async fn release(&self, key: &[u8], lease: Lease) {
        if let Some((holder, mut handle)) = lease.holder.zip(self.redis.handle().await.ok()) {
            _ = lease::release(&mut handle, &[(key, holder)]).await;
        }
    }

    /// Deletes a key and takes its lease from anyone. A writer that dies from here on leaves no old value behind.
    pub(super) async fn seize(&self, key: &[u8]) -> Result<Lease> {
        let token: Token = lease::new_token();
        let (name, time) = (token.to_string(), self.lease_time(key).as_millis().to_string());
        self.redis.eval(SEIZE, &[key, &lease::record(key)], &[name.as_bytes(), time.as_bytes()]).await?;
        Ok(Lease { generation: token, holder: Some(token) })
    }

    /// How long to keep a key's value, or that it has none.
    pub(super) fn ttl(&self, mapping: &Mapping, key: &[u8], has_value: bool) -> Duration {
        let jitter = self.config().rule_for(key).map(|rule| rule.ttl_jitter).filter(|&it| it > 0.0).unwrap_or(JITTER);
        if has_value { mapping.ttl.mul_f64(1.0 + jitter * fastrand::f64()) } else { mapping.null_ttl }
    }

    /// Stores a value, or that there is none, and ends the lease, unless that has been voided.
    pub(super) async fn store(
        &self,
        key: &[u8],
        lease: Lease,
        value: Option<&[u8]>,
        ttl: Duration,
        existing: Existing,
    ) -> Result<Stored> {
        let replace = u8::from(existing == Existing::Replace);
        let args = [lease.generation.to_string(), replace.to_string(), ttl.as_millis().to_string()];
        let args: Vec<_> = args.iter().map(String::as_bytes).chain(value).collect();
        Ok(match resp::integer(&self.redis.eval(STORE, &[key, &lease::record(key)], &args).await?) {
            Some(1) => Stored::Yes,
            Some(2) => Stored::Seized,
            _ => Stored::No,
        })
    }

    /// Deletes keys, and voids their leases.
    pub async fn invalidate(&self, keys: impl Iterator<Item = &[u8]>) -> Result<()> {
        let (mut handle, keys) = (self.redis.handle().await?, Vec::from_iter(keys));
        lease::delete(&mut handle, &keys).await.map_err(|_| Unanswered)?.map_err(|reply| refusal(&reply))
    }
}
