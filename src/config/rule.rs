//! `[[rule]]`: settings for the keys that match a pattern.
//! Only the first matching rule applies; a key that it leaves out takes its default, not a later rule's value.

use serde::Deserialize;

use super::{Consistency, Pattern, value};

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
        }
    }
}

fn hot_above() -> u64 {
    1000
}

fn yes() -> bool {
    true
}
