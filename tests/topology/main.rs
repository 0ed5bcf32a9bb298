//! Black-box tests of the real binary in front of real Clusters, sentinels and TLS servers.
//! They mostly wait for servers, so more test threads than cores make them quicker.

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../support/mod.rs"]
mod support;

mod rig;

mod cluster_caching;
mod cluster_commands;
mod cluster_discovery;
mod cluster_failover;
mod cluster_pinned;
mod copies;
#[cfg(target_os = "linux")]
mod names;
mod resharding;
mod sentinel;
mod tls;
