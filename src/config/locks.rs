//! `[locks]`: where `NEARCACHE LOCK` keeps its locks.

use anyhow::{Result, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::Url;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Locks {
    /// Independent servers, of which a lock takes a majority. With none, locks are in the upstream.
    #[serde(deserialize_with = "urls")]
    pub nodes: Vec<Url>,
}

fn urls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Url>, D::Error> {
    // serde's own message would quote a lone URL, with its password.
    let texts = Vec::<String>::deserialize(deserializer).map_err(|_| D::Error::custom("expected a list of URLs"))?;
    texts.iter().map(|text| text.parse().map_err(D::Error::custom)).collect()
}

impl Locks {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(matches!(self.nodes.len(), 0 | 3..=15), "`locks.nodes` needs from 3 to 15 servers, or none");
        for (index, url) in self.nodes.iter().enumerate() {
            ensure!(url.sentinel.is_none() && url.endpoints.len() == 1, "`locks.nodes[{index}]` must be one server");
            let is_new = self.nodes[..index].iter().all(|other| other.endpoints != url.endpoints);
            ensure!(is_new, "`locks.nodes` lists {} twice", url.endpoints[0]);
        }
        Ok(())
    }
}
