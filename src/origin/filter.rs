//! A rule's Bloom filter: a string in Redis, so that the fleet shares one copy and sees each change at once.
//!
//! Its header holds a deadline by Redis's clock. The worker moves that on while it keeps up with the binlog, and past
//! it the filter is ignored.

use std::f64::consts::LN_2;

use anyhow::Result;

use super::Redis;
use crate::config::Mapping;
use crate::resp;

const VERSION: u8 = 1;
const HEADER: usize = 16;
/// The longest string that Redis takes.
const MAX_BYTES: usize = 512 << 20;
const UPLOAD_BYTES: usize = 256 << 10;
const HASHES_AT_ONCE: usize = 500;

const CHECK: &str = "--nearcache:peek
local head, now = redis.call('BITFIELD_RO', KEYS[1], 'GET', 'u8', 0, 'GET', 'u8', 8, 'GET', 'u48', 64), redis.call('TIME')
if head[1] ~= 1 or head[3] < now[1] * 1000 + now[2] / 1000 then return 1 end
local bits = redis.call('STRLEN', KEYS[1]) * 8 - 128
for i = 0, head[2] - 1 do
  if redis.call('GETBIT', KEYS[1], 128 + (ARGV[1] + i * ARGV[2]) % bits) == 0 then return 0 end
end
return 1";

/// With a serial, it acts only on the filter that bears it, and then moves the serial and the deadline on.
const UPDATE: &str = "--nearcache:store
local head, now = redis.call('BITFIELD_RO', KEYS[1], 'GET', 'u8', 0, 'GET', 'u8', 8, 'GET', 'u48', 16), redis.call('TIME')
if head[1] ~= 1 or (ARGV[1] ~= '' and head[3] ~= tonumber(ARGV[1])) then return false end
local bits = redis.call('STRLEN', KEYS[1]) * 8 - 128
for at = 3, #ARGV, 2 do
  for i = 0, head[2] - 1 do redis.call('SETBIT', KEYS[1], 128 + (ARGV[at] + i * ARGV[at + 1]) % bits, 1) end
end
if ARGV[1] ~= '' then redis.call('BITFIELD', KEYS[1], 'INCRBY', 'u48', 16, 1, 'SET', 'u48', 64, ARGV[2]) end
return now[1] * 1000 + math.floor(now[2] / 1000)";

/// A draft that was evicted or replaced halfway has lost its header or a part.
const APPEND: &str = "--nearcache:store
if redis.call('STRLEN', KEYS[1]) ~= tonumber(ARGV[1]) then return redis.error_reply('ERR the draft was evicted') end
redis.call('APPEND', KEYS[1], ARGV[2])
redis.call('PEXPIRE', KEYS[1], 60000)
if ARGV[3] == 'last' then redis.call('RENAME', KEYS[1], KEYS[2]) redis.call('PERSIST', KEYS[2]) end";

/// Two numbers that are small enough for exact arithmetic in Lua.
#[derive(Clone, Copy)]
pub struct Hash([u64; 2]);

impl Hash {
    pub fn of(key: &[u8]) -> Self {
        let hash = twox_hash::XxHash3_128::oneshot(key);
        Self([hash as u64, (hash >> 64) as u64].map(|half| half >> 18))
    }
}

/// The worker's copy of the bits.
pub struct Bits {
    bytes: Vec<u8>,
    probes: u8,
    /// How many more keys it takes before it lets through more than it should.
    pub room: i64,
}

impl Bits {
    pub fn new(keys: u64, false_positives: f64) -> Result<Self> {
        let (room, bits_per_key) = (keys + keys / 32 + 1000, -false_positives.ln() / (LN_2 * LN_2));
        let bytes = (room as f64 * bits_per_key / 8.0).ceil() as usize;
        anyhow::ensure!(bytes <= MAX_BYTES - HEADER, "{keys} keys need a filter of more than 512 MiB");
        Ok(Self { bytes: vec![0; bytes], probes: (bits_per_key * LN_2).round() as u8, room: room as i64 })
    }

    /// Returns whether that changed a bit.
    pub fn insert(&mut self, Hash([first, step]): Hash) -> bool {
        let mut is_new = false;
        for probe in 0..u64::from(self.probes) {
            let bit = (first + probe * step) % (8 * self.bytes.len() as u64);
            let (byte, mask) = (&mut self.bytes[bit as usize / 8], 0x80 >> (bit % 8));
            is_new |= *byte & mask == 0;
            *byte |= mask;
        }
        self.room -= i64::from(is_new);
        is_new
    }
}

/// What the worker last wrote into the header.
pub struct Stamp {
    serial: u64,
    /// In Unix milliseconds.
    pub deadline: u64,
}

pub struct Filter {
    redis: Redis,
    key: Vec<u8>,
}

impl Filter {
    pub fn new(redis: &Redis, mapping: &Mapping) -> Self {
        // A tag of its own spreads filters over shards.
        let (group, rule) = (&redis.0.lock().config().sync.group.clone(), &mapping.name);
        let tag = twox_hash::XxHash3_128::oneshot(format!("{group} {rule}").as_bytes()) as u64;
        Self { redis: redis.clone(), key: format!("nearcache:{{{tag:016x}}}:filter").into() }
    }

    /// False only if the filter is current and the key has no row.
    pub async fn may_hold(&self, key: &[u8]) -> Result<bool> {
        let [first, step] = Hash::of(key).0.map(|half| half.to_string());
        let reply = self.redis.eval(CHECK, &[&self.key], &[first.as_bytes(), step.as_bytes()]).await?;
        Ok(resp::integer(&reply) != Some(0))
    }

    /// Adds a key ahead of the binlog, if there is a filter.
    pub async fn add(&self, key: &[u8]) -> Result<()> {
        self.send([String::new(), String::new()], &[Hash::of(key)]).await.map(drop)
    }

    /// Adds keys and writes the deadline. Returns Redis's time, or `None` if Redis has another filter or an older one.
    pub async fn update(&self, stamp: &mut Stamp, hashes: &[Hash]) -> Result<Option<u64>> {
        let mut chunks = hashes.chunks(HASHES_AT_ONCE);
        loop {
            let header = [stamp.serial.to_string(), stamp.deadline.to_string()];
            let now = self.send(header, chunks.next().unwrap_or_default()).await?;
            stamp.serial += 1;
            if now.is_none() || chunks.len() == 0 {
                return Ok(now);
            }
        }
    }

    async fn send(&self, header: [String; 2], hashes: &[Hash]) -> Result<Option<u64>> {
        let args: Vec<_> = header.into_iter().chain(hashes.iter().flat_map(|it| it.0).map(|n| n.to_string())).collect();
        let args: Vec<_> = args.iter().map(String::as_bytes).collect();
        Ok(resp::integer(&self.redis.eval(UPDATE, &[&self.key], &args).await?).map(|now| now as u64))
    }

    /// Replaces the filter with one whose deadline has passed.
    pub async fn upload(&self, bits: &Bits) -> Result<Stamp> {
        let serial = fastrand::u64(..1 << 46);
        let header = [&[VERSION, bits.probes], &serial.to_be_bytes()[2..], &[0; 8]].concat();
        let (draft, mut length) = ([&self.key[..], format!(":{serial}").as_bytes()].concat(), 0);
        for part in [&header[..]].into_iter().chain(bits.bytes.chunks(UPLOAD_BYTES)) {
            let place: &[u8] = if length + part.len() == HEADER + bits.bytes.len() { b"last" } else { b"more" };
            self.redis.eval(APPEND, &[&draft, &self.key], &[length.to_string().as_bytes(), part, place]).await?;
            length += part.len();
        }
        Ok(Stamp { serial, deadline: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_keys_take_little_over_a_megabyte_and_let_one_in_a_hundred_through() {
        let mut bits = Bits::new(1_000_000, 0.01).unwrap();
        assert!((1_200_000..1_250_000).contains(&bits.bytes.len()), "{} bytes", bits.bytes.len());
        let hash = |id: u32| Hash::of(format!("user:{id}").as_bytes());
        (0..1_000_000).for_each(|id| _ = bits.insert(hash(id)));
        assert!((0..1000).all(|id| !bits.insert(hash(id))));
        let passed = (1_000_000..1_020_000).filter(|&id| !bits.insert(hash(id))).count();
        assert!((120..240).contains(&passed), "{passed} of 20,000 absent keys passed");
    }
}
