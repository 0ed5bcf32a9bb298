//! `[cache]`: the size of the local tier, and how fresh its entries must be.
//! A rule can choose another consistency for the keys that it matches.

use std::time::Duration;

use anyhow::Result;
use bytesize::{KIB, MIB, TIB};
use serde::Deserialize;

use super::value::{self, HOUR, MILLISECOND};

/// The local tier.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    /// Bytes that all entries may take together. 0 turns the local tier off.
    #[serde(deserialize_with = "value::size")]
    pub max_memory: u64,
    /// Bytes of the largest reply that is stored.
    #[serde(deserialize_with = "value::size")]
    pub max_value: u64,
    /// How long an entry lives without being fetched again, even if nothing invalidates it.
    #[serde(deserialize_with = "value::duration")]
    pub max_age: Duration,
    /// The longest that another writer's change can go unseen, even on a silent link.
    #[serde(deserialize_with = "value::duration")]
    pub max_staleness: Duration,
    pub consistency: Consistency,
    /// Every reply comes from Redis, and metrics show what the local tier would have done.
    pub shadow: bool,
    /// How long a copy of a hot key lasts, counted from when its keeper read the real key.
    #[serde(deserialize_with = "value::duration")]
    pub copy_lifetime: Duration,
    pub coherence: Coherence,
    /// Where writes are announced, with `Coherence::Pubsub`.
    pub channel: String,
}

/// How the sidecar learns of other clients' writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Coherence {
    /// Redis announces every change.
    Tracking,
    /// Writers announce their own, and the others go unseen until `max_age`.
    Pubsub,
}

/// How fresh a hit must be. The strictest sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Consistency {
    /// As fresh as a direct read: a hit waits for a PING sent after the read arrived.
    Strict,
    /// Within `max_staleness`, and no older than the sidecar's latest lock, pop, script, transaction or message.
    #[default]
    Coordinated,
    /// Within `max_staleness`. Hits never wait on a healthy link.
    Bounded,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            max_memory: 64 * MIB,
            max_value: MIB,
            max_age: Duration::from_secs(30),
            max_staleness: Duration::from_millis(500),
            consistency: Consistency::default(),
            shadow: false,
            copy_lifetime: Duration::from_secs(1),
            coherence: Coherence::Tracking,
            channel: "nearcache:invalidate".into(),
        }
    }
}

impl Cache {
    pub(super) fn check(&self) -> Result<()> {
        anyhow::ensure!(!self.channel.is_empty(), "`cache.channel` is empty");
        anyhow::ensure!(
            self.consistency != Consistency::Strict || self.coherence == Coherence::Tracking,
            "`cache.consistency` is strict, which `cache.coherence = \"pubsub\"` can't give"
        );
        if self.max_memory != 0 {
            value::size_within("cache.max_memory", self.max_memory, 64 * KIB..=TIB)?;
        }
        value::size_within("cache.max_value", self.max_value, 1..=512 * MIB)?;
        value::duration_within("cache.copy_lifetime", self.copy_lifetime, 100 * MILLISECOND..=HOUR)?;
        value::duration_within("cache.max_age", self.max_age, MILLISECOND..=24 * HOUR)?;
        value::duration_within("cache.max_staleness", self.max_staleness, MILLISECOND..=HOUR)
    }
}
