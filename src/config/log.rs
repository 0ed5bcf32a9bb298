//! `[log]`: how much is logged, and in what form.
//! One level covers every module.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use tracing::level_filters::LevelFilter;

/// The log.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// `off`, `error`, `warn`, `info`, `debug` or `trace`.
    #[serde(deserialize_with = "level")]
    pub level: LevelFilter,
    pub format: Format,
}

/// The form of a log line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Default for Log {
    fn default() -> Self {
        Self { level: LevelFilter::INFO, format: Format::default() }
    }
}

/// `LevelFilter` reads an empty text as `error`, so a blank variable would silence warnings.
fn level<'de, D: Deserializer<'de>>(deserializer: D) -> Result<LevelFilter, D::Error> {
    let text = String::deserialize(deserializer)?;
    let level = text.parse().ok().filter(|_| !text.is_empty());
    level.ok_or_else(|| D::Error::custom("expected off, error, warn, info, debug or trace"))
}
