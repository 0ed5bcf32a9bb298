//! The writes that clients have been promised and the database has yet to get: a stream, in order, and beside it a
//! hash that finds each key's latest.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Redis;
use crate::resp;

const VERSION: &[u8] = b"1";
/// How long a look at the eviction policy is believed.
const POLICY_AGE: Duration = Duration::from_secs(1);

/// A script, so that a Cluster takes it to the journal's node. Unlike CONFIG, INFO works on managed services.
const MEMORY: &str = "--nearcache:peek
return redis.call('INFO', 'memory')";

const APPEND: &str = "--nearcache:store
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return false end
local id = redis.call('XADD', KEYS[1], '*', unpack(ARGV, 3))
return redis.call('HSET', KEYS[2], ARGV[2], id)";

const LATEST: &str = "--nearcache:peek
local id = redis.call('HGET', KEYS[2], ARGV[1])
return id and redis.call('XRANGE', KEYS[1], id, id) or {}";

/// Its arguments are how many writes to return at most, after how many bytes to stop, and where to start.
const RANGE: &str = "--nearcache:peek
local entries, from, room = {}, ARGV[3], tonumber(ARGV[2])
while #entries < tonumber(ARGV[1]) and room > 0 do
  local entry = redis.call('XRANGE', KEYS[1], from, '+', 'COUNT', 1)[1]
  if not entry then break end
  entries[#entries + 1], from = entry, '(' .. entry[1]
  for _, part in ipairs(entry[2]) do room = room - #part end
end
return entries";
const BATCH_BYTES: usize = 4 << 20;

/// Its arguments are the limit on dead letters, and then an id, a key and an error or nothing for each write.
/// XDEL comes first: a Redis that is out of memory lets a script go on once it has written.
const FINISH: &str = "--nearcache:store
for at = 2, #ARGV, 3 do
  local id, key, cause = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local dead = cause ~= '' and redis.call('XRANGE', KEYS[1], id, id)[1]
  redis.call('XDEL', KEYS[1], id)
  if dead then redis.call('XADD', KEYS[3], 'MAXLEN', ARGV[1], '*', 'error', cause, 'id', id, unpack(dead[2])) end
  if redis.call('HGET', KEYS[2], key) == id then redis.call('HDEL', KEYS[2], key) end
end";

const BACKLOG: &str = "--nearcache:peek
local first, now = redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', 1)[1], redis.call('TIME')
local age = first and now[1] * 1000 + now[2] / 1000 - string.match(first[1], '%d+') or 0
return {redis.call('XLEN', KEYS[1]), math.max(age, 0), redis.call('XLEN', KEYS[3])}";

pub struct Journal {
    redis: Redis,
    /// The stream, the hash and the dead letters.
    keys: [Vec<u8>; 3],
    limit: String,
    safe_until: Mutex<Option<Instant>>,
}

pub struct Write {
    pub id: Bytes,
    pub key: Bytes,
    /// `None` for a delete.
    pub value: Option<Bytes>,
}

pub struct Backlog {
    pub writes: i64,
    /// Of the oldest write.
    pub age: Duration,
    pub dead_letters: i64,
}

impl Journal {
    pub fn new(redis: Redis, limit: usize) -> Self {
        let keys = ["journal", "pending", "dead"].map(|name| redis.key(name));
        Self { redis, keys, limit: limit.to_string(), safe_until: Mutex::new(None) }
    }

    async fn eval(&self, script: &str, args: &[&[u8]]) -> Result<Bytes> {
        self.redis.eval(script, &self.keys.each_ref().map(Vec::as_slice), args).await
    }

    /// Why the journal's Redis could evict it, if it could.
    pub async fn danger(&self) -> Result<Option<String>> {
        let reply = self.eval(MEMORY, &[]).await;
        let reply = reply.map_err(|error| anyhow::anyhow!("cannot learn the journal's eviction policy: {error:#}"))?;
        let info = String::from_utf8_lossy(resp::text(&reply));
        let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"));
        let policy = policy.context("the journal's Redis does not tell its eviction policy")?;
        // `maxmemory` is no guide: it may be set at any moment, and a managed service may not show its own.
        Ok(policy.starts_with("allkeys").then(|| {
            format!("maxmemory-policy {policy} could evict the journal: set `journal.url` to a Redis that does not")
        }))
    }

    pub async fn ensure_safe(&self) -> Result<()> {
        let now = Instant::now();
        if self.safe_until.lock().is_none_or(|until| until < now) {
            self.danger().await?.map_or(Ok(()), |danger| Err(anyhow::Error::msg(danger)))?;
            *self.safe_until.lock() = Some(now + POLICY_AGE);
        }
        Ok(())
    }

    pub async fn append(&self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let mut args = vec![self.limit.as_bytes(), key, b"v", VERSION, b"key", key];
        args.extend(value.into_iter().flat_map(|value| [b"value", value]));
        let reply = self.eval(APPEND, &args).await?;
        ensure!(!resp::is_null(&reply), "the journal is full: `journal.max_writes` writes await the database");
        Ok(())
    }

    pub async fn latest(&self, key: &[u8]) -> Result<Option<Write>> {
        Ok(parse(&self.eval(LATEST, &[key]).await?)?.pop())
    }

    /// The oldest writes, or those that follow an id.
    pub async fn after(&self, id: Option<&[u8]>, count: usize) -> Result<Vec<Write>> {
        self.range(&id.map_or(b"-".to_vec(), |id| [b"(", id].concat()), count).await
    }

    pub async fn find(&self, id: &[u8]) -> Result<Option<Write>> {
        Ok(self.range(id, 1).await?.pop().filter(|write| write.id == id))
    }

    async fn range(&self, from: &[u8], count: usize) -> Result<Vec<Write>> {
        parse(&self.eval(RANGE, &[count.to_string().as_bytes(), BATCH_BYTES.to_string().as_bytes(), from]).await?)
    }

    /// Removes writes. With an error, they become dead letters.
    pub async fn finish(&self, writes: &[Write], error: Option<&str>) -> Result<()> {
        let mut args = vec![self.limit.as_bytes()];
        for write in writes {
            args.extend([&write.id[..], &write.key, error.unwrap_or_default().as_bytes()]);
        }
        self.eval(FINISH, &args).await.map(drop)
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        let reply = self.eval(BACKLOG, &[]).await?;
        let numbers: Vec<_> = resp::elements(&reply).filter_map(resp::integer).collect();
        let [writes, age, dead_letters] = numbers[..] else { anyhow::bail!("Redis did not count the journal") };
        Ok(Backlog { writes, age: Duration::from_millis(age as u64), dead_letters })
    }
}

fn parse(reply: &Bytes) -> Result<Vec<Write>> {
    let write = |entry| {
        let mut parts = resp::elements(entry);
        let (id, fields) = parts.next().zip(parts.next())?;
        let field = |name| resp::field(fields, name).map(|text| reply.slice_ref(resp::text(text)));
        field("v").filter(|version| version == VERSION)?;
        Some(Write { id: reply.slice_ref(resp::text(id)), key: field("key")?, value: field("value") })
    };
    resp::elements(reply).map(write).collect::<Option<_>>().context("the journal has an entry of an unknown version")
}
