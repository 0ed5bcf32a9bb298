//! `[[rule]]`: settings for the keys that match a pattern.
//! Only the first matching rule applies; a key that it leaves out takes its default, not a later rule's value.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Allow, Consistency, Dialect, Mapping, Origin, Pattern, value};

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
    /// How long after a DEL it is sent again.
    #[serde(default, deserialize_with = "value::duration")]
    pub double_delete: Duration,
    /// For how long into an outage the last replies are served.
    #[serde(default, deserialize_with = "value::duration")]
    pub serve_stale: Duration,
    /// The value for a GET or MGET that Redis can't answer or that is turned away.
    pub fallback: Option<String>,
    /// The most nils a second that this sidecar gives for these keys.
    #[serde(default)]
    pub miss_rate: u32,
    /// How long a nil may wait for its turn before the read is turned away.
    #[serde(default = "miss_wait", deserialize_with = "value::duration")]
    pub miss_wait: Duration,
    /// Reads of keys that don't fit this are turned away.
    pub allow: Option<Allow>,
    /// Whether every read is turned away, to a stale reply or the fallback.
    #[serde(default)]
    pub degrade: bool,
    pub origin: Option<Origin>,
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
            double_delete: Duration::ZERO,
            serve_stale: Duration::ZERO,
            fallback: None,
            miss_rate: 0,
            miss_wait: miss_wait(),
            allow: None,
            degrade: false,
            origin: None,
        }
    }

    pub fn mapping(&self) -> Option<&Arc<Mapping>> {
        self.origin.as_ref().map(Origin::mapping)
    }

    /// Whether the proxy loads missing keys itself.
    pub fn reads_through(&self) -> bool {
        self.mapping().is_some_and(|mapping| mapping.read.is_some())
    }

    pub(super) fn compile_origin(&mut self, dialect: Option<Dialect>) -> Result<()> {
        self.origin.iter_mut().try_for_each(|origin| origin.compile(&self.pattern, dialect))?;
        ensure!(
            !self.reads_through() || self.rebuild_within().is_zero(),
            "`origin.read` reloads hot keys by itself, and takes no `stale_for` or `refresh_ahead`"
        );
        Ok(())
    }

    pub fn lease(&self) -> Option<Duration> {
        let implied = (!self.rebuild_within().is_zero() || self.origin.is_some()).then_some(IMPLIED_LEASE);
        if self.lease.is_zero() { implied } else { Some(self.lease) }
    }

    /// A key with less than this left of its TTL in Redis is due to be rebuilt.
    pub fn rebuild_within(&self) -> Duration {
        self.stale_for + self.refresh_ahead
    }

    /// Whether a GET or MGET may be told anything but what Redis has. If so, no nil is served from the local tier.
    pub fn guards_nils(&self) -> bool {
        self.miss_rate > 0 || self.lease().is_some()
    }

    pub fn covers_outages(&self) -> bool {
        !self.serve_stale.is_zero() || self.fallback.is_some()
    }

    pub fn allows(&self, key: &[u8]) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.admits(key))
    }

    /// Whether commands that are no hits need more than forwarding.
    pub fn has_guards(&self) -> bool {
        let shelters = self.covers_outages() || self.degrade || self.allow.is_some();
        shelters || !self.double_delete.is_zero() || self.guards_nils() || self.ttl_jitter > 0.0
    }

    pub(super) fn check_guards(&self, index: usize) -> Result<()> {
        let year = 365 * 24 * value::HOUR;
        for (key, duration, most) in [
            ("lease", self.lease, value::HOUR),
            ("stale_for", self.stale_for, year),
            ("refresh_ahead", self.refresh_ahead, year),
            ("double_delete", self.double_delete, value::HOUR),
            ("serve_stale", self.serve_stale, 24 * value::HOUR),
            ("miss_wait", self.miss_wait, value::HOUR),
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

fn miss_wait() -> Duration {
    Duration::from_secs(1)
}

fn hot_above() -> u64 {
    1000
}

fn yes() -> bool {
    true
}
