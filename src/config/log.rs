//! `[log]`: how much is logged, and in what form.
//! One level covers every module.

use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use super::value;

/// The log.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// `off`, `error`, `warn`, `info`, `debug` or `trace`.
    #[serde(deserialize_with = "value::parsed")]
    pub level: LevelFilter,
    pub format: Format,
}

/// The form of a log line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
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
