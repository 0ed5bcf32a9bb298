//! `[limits]`: what clients may take from the sidecar.
//! Each holds per sidecar or per client, never across a fleet.

use anyhow::Result;
use bytesize::{GIB, KIB, TIB};
use serde::Deserialize;

use super::value;

/// Bounds on clients.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Clients connected at once.
    pub connections: usize,
    /// Bytes of one request, and of all the unprocessed input of one client. An argument is at most 512 MiB, as in Redis.
    #[serde(deserialize_with = "value::size")]
    pub request: u64,
    /// Bytes of replies that one client has not read yet.
    #[serde(deserialize_with = "value::size")]
    pub output: u64,
    /// Distinct combinations of credentials and database.
    pub identities: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 20_000, request: GIB, output: GIB, identities: 1024 }
    }
}

impl Limits {
    pub(super) fn check(&self) -> Result<()> {
        value::count_within("limits.connections", self.connections, 1..=1_000_000)?;
        value::size_within("limits.request", self.request, KIB..=TIB)?;
        value::size_within("limits.output", self.output, KIB..=TIB)?;
        value::count_within("limits.identities", self.identities, 1..=1_000_000)
    }
}
