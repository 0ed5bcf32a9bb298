//! `[[rule]]`: settings for the keys that match a pattern.
//! Only the first matching rule applies; a key that it leaves out takes its default, not a later rule's value.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Consistency, Pattern, value};

/// The lease of a rule that needs one and names none.
const IMPLIED_LEASE: Duration = Duration::from_secs(2);

/// How the keys that match one pattern are treated.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A Redis glob, in which `<name>` stands for a non-empty part.
    #[serde(rename = "match", deserialize_with = "value::parsed")]
    pub pattern: Pattern,
    /// Whether these keys may enter the local tier.
    #[serde(default = "yes")]
    pub cache: bool,
    /// Replaces `cache.consistency` for these keys.
    pub consistency: Option<Consistency>,
    /// Whether replies on these keys can make other reads wait for proof.
    #[serde(default = "yes")]
    pub coordinates: bool,
    #[serde(default)]
    pub read_from: ReadFrom,
    /// Whether a DEL that names one of these keys is sent as UNLINK.
    #[serde(default)]
    pub unlink: bool,
    /// Over how many shards of a Cluster a hot key is spread.
    #[serde(default)]
    pub copies: usize,
    /// The reads a second, in this sidecar, from which a key gets its copies.
    #[serde(default = "hot_above")]
    pub hot_above: u64,
    /// How long one caller in the fleet has to rebuild a missing key. Zero turns this off, as it does those below.
    #[serde(default, deserialize_with = "value::duration")]
    pub lease: Duration,
    /// How long a key outlives its TTL in Redis, to be served while one caller rebuilds it.
    #[serde(default, deserialize_with = "value::duration")]
    pub stale_for: Duration,
    /// How long before its TTL ends one caller rebuilds a key.
    #[serde(default, deserialize_with = "value::duration")]
    pub refresh_ahead: Duration,
    /// The largest fraction by which a TTL is lengthened at random.
    #[serde(default)]
    pub ttl_jitter: f64,
}

/// Which node of a shard answers reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum ReadFrom {
    #[default]
    Master,
    /// A replica while one is up. Reads then lag as far as it does.
    Replica,
}

impl Rule {
    /// A rule that changes nothing for the keys that it matches.
    pub fn new(pattern: Pattern) -> Self {
        Self {
            pattern,
            cache: true,
            consistency: None,
            coordinates: true,
            read_from: ReadFrom::Master,
            unlink: false,
            copies: 0,
            hot_above: hot_above(),
            lease: Duration::ZERO,
            stale_for: Duration::ZERO,
            refresh_ahead: Duration::ZERO,
            ttl_jitter: 0.0,
        }
    }

    pub fn lease(&self) -> Option<Duration> {
        let implied = (!self.rebuild_within().is_zero()).then_some(IMPLIED_LEASE);
        if self.lease.is_zero() { implied } else { Some(self.lease) }
    }

    /// A key with less than this left of its TTL in Redis is due to be rebuilt.
    pub fn rebuild_within(&self) -> Duration {
        self.stale_for + self.refresh_ahead
    }

    /// Whether a GET or MGET may be told anything but what Redis has. If so, no nil is served from the local tier.
    pub fn guards_nils(&self) -> bool {
        self.lease().is_some()
    }

    /// Whether commands that are no hits need more than forwarding.
    pub fn has_guards(&self) -> bool {
        self.guards_nils() || self.ttl_jitter > 0.0
    }

    pub(super) fn check_guards(&self, index: usize) -> Result<()> {
        let year = 365 * 24 * value::HOUR;
        for (key, duration, most) in [
            ("lease", self.lease, value::HOUR),
            ("stale_for", self.stale_for, year),
            ("refresh_ahead", self.refresh_ahead, year),
        ] {
            if !duration.is_zero() {
                value::duration_within(&format!("rule[{index}].{key}"), duration, value::MILLISECOND..=most)?;
            }
        }
        let jitter = self.ttl_jitter;
        ensure!((0.0..=1.0).contains(&jitter), "`rule[{index}].ttl_jitter` is {jitter}, but must be between 0 and 1");
        ensure!(
            self.lease().is_none() || self.read_from == ReadFrom::Master,
            "`rule[{index}]` has a lease, so its `read_from` must be the master: a replica may lack the rebuilt value"
        );
        Ok(())
    }
}

fn hot_above() -> u64 {
    1000
}

fn yes() -> bool {
    true
}
