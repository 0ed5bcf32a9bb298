//! The fleet's lease on a missing key. Any async task can use it with a `Handle` on the key's database.
//!
//! - [`try_take`] asks for the leases of several keys.
//! - A [`Backfill`] writes a value only if nothing has voided the lease since. [`release`] gives it up with no value.
//! - [`delete`] voids leases and deletes their keys, whatever the rules say.
//!
//! Each key has a record in its slot, a hash. `generation` names the loads since the key was last deleted: voiding
//! deletes the record, so that the next nil starts another. `holder` and `ends` are the lease, on Redis's clock.
//! A lease that lapses with the key still missing marks it as absent, and nobody waits until it is stored or deleted.
//! So does the second holder in a row to leave without storing, of which `left` marks the first.

use std::time::Duration;

use bytes::Bytes;

use super::copies::stored_name;
use super::{Closed, Handle, Watch};
use crate::guard::{Claim, REMEMBERED_LEASES, Token, Write};
use crate::resp::{self, OwnedRequest, Request};
use crate::upstream::{Layout, slot_of};

/// Arguments: the holder, a new generation, the lease, the record's TTL, and the TTL within which to rebuild.
const TAKE: &str = "--nearcache:peek
local ttl = redis.call('PTTL', KEYS[1])
if ttl ~= -2 and redis.call('TYPE', KEYS[1]).ok ~= 'string' then return {'other'} end
if ttl == -1 or ttl >= tonumber(ARGV[5]) then return {'present'} end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local generation, holder, ends = unpack(redis.call('HMGET', KEYS[2], 'generation', 'holder', 'ends'))
generation = generation or ARGV[2] .. time[2]
if holder and holder ~= ARGV[1] then
  if ends - now > 0 then return {ttl == -2 and 'busy' or 'rebuilding', generation, ends - now} end
  if ttl == -2 then redis.call('PEXPIRE', KEYS[2], ARGV[4]) return {'lapsed', generation} end
end
redis.call('HSET', KEYS[2], 'generation', generation, 'holder', ARGV[1], 'ends', string.format('%d', now + ARGV[3]))
redis.call('PEXPIRE', KEYS[2], ARGV[4])
return {'granted', generation}";

const RELEASE: &str = "--nearcache:peek
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then return 0 end
return redis.call('HDEL', KEYS[1], 'holder')";

const ABANDON: &str = "--nearcache:peek
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then return 0 end
if redis.call('HSET', KEYS[1], 'left', 1) == 0 then return redis.call('HSET', KEYS[1], 'ends', 0) end
return redis.call('HDEL', KEYS[1], 'holder')";

/// Keys: each key, then its record. Arguments: whether to count, what a late write does, the TTL within which a
/// key counts as absent, each key's generation (`*` for a write that is no backfill) and holder, then the command.
const BACKFILL: &str = "--nearcache:store
local at, stored, refused, reply = #KEYS + 4, 0, 0, false
for i = 1, #KEYS, 2 do
  local key, record, generation = KEYS[i], KEYS[i + 1], ARGV[i + 3]
  local current, holder = unpack(redis.call('HMGET', record, 'generation', 'holder'))
  local is_late = generation ~= '*' and generation ~= current
  if holder and (not is_late or holder == ARGV[i + 4]) then redis.call('HDEL', record, 'holder', 'left') end
  if is_late and ARGV[2] ~= 'evict' then
    reply = ARGV[2] == 'zero' and 0
  else
    if ARGV[3] ~= '0' then
      local ttl = redis.call('PTTL', key)
      if ttl >= 0 and ttl < tonumber(ARGV[3]) then redis.call('DEL', key) end
    end
    if #KEYS == 2 then reply = redis.pcall(unpack(ARGV, at)) else reply = redis.pcall(ARGV[at], key, ARGV[at + i + 1]) end
    if type(reply) == 'table' and reply.err then return reply end
    if is_late then redis.call('DEL', key) end
  end
  if generation == '*' then redis.call('DEL', record)
  elseif is_late then refused = refused + 1
  else stored = stored + 1 end
end
return ARGV[1] == '1' and {stored, refused, reply} or reply";

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub lease: Duration,
    /// A key with less than this left of its TTL is leased although it exists.
    pub rebuild_within: Duration,
}

/// The right to store a value that is loaded from now on. It is good for `REMEMBERED_LEASES` leases.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub generation: Token,
    /// `None` for a load that goes ahead without the lease itself.
    pub holder: Option<Token>,
}

pub enum Attempt {
    Granted(Lease),
    /// The key is missing, and another holds the lease for so much longer. The watch ends when either changes.
    Busy(Lease, Duration, Watch),
    /// The last holder stored nothing, so nobody waits.
    Lapsed(Lease),
    /// The key has a value, which is fresh or is being rebuilt by another.
    Present,
    /// The key is no string.
    Other,
    /// Redis's error, or the proxy's.
    Failed(Bytes),
}

/// The name of a key's record.
pub fn record(key: &[u8]) -> Bytes {
    stored_name("load", slot_of(key), key)
}

/// A glob for the records of the keys that match a glob.
pub fn records(pattern: &[u8]) -> Vec<u8> {
    [super::OWN_PREFIX, b"load:1:{*}:", pattern].concat()
}

pub fn new_token() -> Token {
    Token(fastrand::u64(..))
}

fn script<'a>(source: &'a str, keys: &[&'a [u8]], args: impl IntoIterator<Item = &'a [u8]>) -> OwnedRequest {
    let count = keys.len().to_string();
    let mut all = [&[b"EVAL", source.as_bytes(), count.as_bytes()], keys].concat();
    args.into_iter().for_each(|arg| all.push(arg));
    OwnedRequest::of(&all)
}

/// Asks once for the leases on some keys, in one round trip. Asking again as the same `holder` renews.
pub async fn try_take(handle: &mut Handle, holder: Token, keys: &[(&[u8], Terms)]) -> Result<Vec<Attempt>, Closed> {
    let (mut requests, mut watches) = (Vec::new(), Vec::new());
    for &(key, Terms { lease, rebuild_within }) in keys {
        let record = record(key);
        // Redis appends six digits of its clock, so that even a request that is sent twice never revives a generation.
        let generation = fastrand::u64(1..10u64.pow(13));
        let times = [lease, lease * (REMEMBERED_LEASES + 1), rebuild_within].map(|time| time.as_millis() as u64);
        let args: Vec<_> = [holder.0, generation].iter().chain(&times).map(u64::to_string).collect();
        requests.push(script(TAKE, &[key, &record], args.iter().map(String::as_bytes)));
        watches.push(handle.shared.lock().watch(handle.id, &[key, &record]));
    }
    let replies = handle.ask_all(&requests).await?;
    let attempt = |((reply, watch), &(key, _)): ((Bytes, Watch), &(&[u8], Terms))| {
        let mut parts = resp::elements(&reply).map(resp::text);
        let verdict = parts.next().unwrap_or_default();
        let mut number = || parts.next().and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0);
        let (lease, left) = (Lease { generation: Token(number()), holder: None }, Duration::from_millis(number()));
        match verdict {
            b"granted" => Attempt::Granted(Lease { holder: Some(holder), ..lease }),
            b"busy" => Attempt::Busy(lease, left, watch),
            b"lapsed" => Attempt::Lapsed(lease),
            b"rebuilding" => {
                handle.shared.lock().note_rebuild(key, &watch, left);
                Attempt::Present
            }
            b"present" => Attempt::Present,
            b"other" => Attempt::Other,
            _ => Attempt::Failed(reply.clone()),
        }
    };
    Ok(replies.into_iter().zip(watches).zip(keys).map(attempt).collect())
}

/// Lets the next waiter have each of these leases.
pub async fn release(handle: &mut Handle, leases: &[(&[u8], Token)]) -> Result<(), Closed> {
    end_with(RELEASE, handle, leases).await
}

/// Like `release`, for a holder that has gone. Callers who connect for one request each would otherwise queue for a
/// key that never exists, so only one heir is tried.
pub async fn abandon(handle: &mut Handle, leases: &[(&[u8], Token)]) -> Result<(), Closed> {
    end_with(ABANDON, handle, leases).await
}

async fn end_with(source: &str, handle: &mut Handle, leases: &[(&[u8], Token)]) -> Result<(), Closed> {
    let request = |&(key, holder): &(&[u8], Token)| script(source, &[&record(key)], [holder.to_string().as_bytes()]);
    handle.ask_all(&leases.iter().map(request).collect::<Vec<_>>()).await.map(drop)
}

/// A write that is checked against its keys' records as it runs. The keys share a slot.
pub struct Backfill<'a> {
    /// A SET or one of its kin, as it is to reach Redis.
    pub request: Request<'a>,
    pub write: Write,
    /// Each key, with its claim unless it is an ordinary write.
    pub keys: Vec<(&'a [u8], Option<Claim>)>,
    /// For a write that needs its key to be absent: a key with less than this left of its TTL counts as absent.
    pub rebuild_within: Duration,
}

impl Backfill<'_> {
    /// The script that runs it. If `counted`, the reply is for [`Backfill::outcome`]; otherwise it is the write's.
    pub fn script(&self, counted: bool) -> OwnedRequest {
        // A conditional write may be taking a lock, so when it is late it fails rather than seem to succeed.
        let when_late = match self.write {
            Write::Set => "evict",
            _ if self.request.is(0, "setnx") => "zero",
            _ => "nil",
        };
        let within = if self.write == Write::SetIfAbsent { self.rebuild_within.as_millis() } else { 0 };
        let mut args = vec![u8::from(counted).to_string(), when_late.into(), within.to_string()];
        let show = |token: Option<Token>| token.map_or_default(|token| token.to_string());
        for (_, claim) in &self.keys {
            args.extend(claim.map_or(["*".into(), "*".into()], |claim| [claim.generation, claim.releases].map(show)));
        }
        let records: Vec<_> = self.keys.iter().map(|(key, _)| record(key)).collect();
        let keys: Vec<_> = self.keys.iter().zip(&records).flat_map(|(&(key, _), record)| [key, record]).collect();
        let command: Vec<_> = self.request.args().collect();
        script(BACKFILL, &keys, args.iter().map(String::as_bytes).chain(command))
    }

    /// How many values a counted script stored and refused, and the write's own reply.
    pub fn outcome(reply: &Bytes) -> (u64, u64, Bytes) {
        let count = |frame| resp::integer(frame).unwrap_or(0) as u64;
        match resp::elements(reply).collect::<Vec<_>>()[..] {
            [stored, refused, own] => (count(stored), count(refused), reply.slice_ref(own)),
            _ => (0, 0, reply.clone()),
        }
    }
}

/// Deletes each key together with its record, in one pipeline. The inner error is the first that Redis gave.
pub async fn delete(handle: &mut Handle, keys: &[&[u8]]) -> Result<Result<(), Bytes>, Closed> {
    // In a Cluster, commands of one key each go through even while their slot is migrating.
    let width = if handle.shared.lock().topology().layout == Layout::Single { 256 } else { 1 };
    let records: Vec<_> = keys.iter().map(|key| record(key)).collect();
    let names: Vec<_> = records.iter().zip(keys).flat_map(|(record, key)| [record, *key]).collect();
    let unlink = |names: &[&[u8]]| OwnedRequest::of(&[&[&b"UNLINK"[..]], names].concat());
    let requests: Vec<_> = names.chunks(width).map(unlink).collect();
    Ok(handle.ask_all(&requests).await?.into_iter().find(|reply| resp::is_error(reply)).map_or(Ok(()), Err))
}
