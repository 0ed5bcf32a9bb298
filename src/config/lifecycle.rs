//! `[warm]` and `[shutdown]`: how a sidecar starts and stops.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::value;

/// What is fetched before /readyz turns 200.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Warm {
    pub keys: Vec<String>,
    /// Where the names of hot keys are kept from one run to the next.
    pub file: Option<PathBuf>,
    #[serde(deserialize_with = "value::duration")]
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    /// How long work in flight may take after SIGTERM.
    #[serde(deserialize_with = "value::duration")]
    pub grace: Duration,
}

impl Default for Warm {
    fn default() -> Self {
        Self { keys: Vec::new(), file: None, timeout: Duration::from_secs(5) }
    }
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { grace: Duration::from_secs(10) }
    }
}
