//! A rule's `allow`: the form of a well-made key. It is a regular expression, since a glob can't say "only digits".

use std::str::FromStr;

use anyhow::{Result, anyhow};
use regex_lite::Regex;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug)]
pub struct Allow(Regex);

impl Allow {
    pub fn admits(&self, key: &[u8]) -> bool {
        str::from_utf8(key).is_ok_and(|key| self.0.is_match(key))
    }
}

impl FromStr for Allow {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // It is checked by itself first, or a stray `)` could close the group that anchors it.
        let whole = Regex::new(text).and_then(|_| Regex::new(&format!(r"\A(?:{text})\z")));
        whole.map(Self).map_err(|error| anyhow!("expected a regular expression ({error})"))
    }
}

impl PartialEq for Allow {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl<'de> Deserialize<'de> for Allow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::value::parsed(deserializer)
    }
}
