//! Black-box tests: the real binary in front of a real server, one module per topic.
//! `REDIS_SERVER` names the server; without one the tests fail rather than skip.

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../support/mod.rs"]
mod support;

mod forms;
mod rig;

mod bad_requests;
mod blocking;
mod caching;
mod coalescing;
mod consistency;
mod doctor;
mod expiry;
mod exposure;
mod image;
mod isolation;
mod lifecycle;
mod limits;
mod mget;
mod monitoring;
mod observing;
mod operation;
mod outage;
mod own_writes;
mod pubsub;
#[cfg(target_os = "linux")]
mod resources;
mod rules;
mod sessions;
mod staleness;
mod status_page;
mod transactions;
mod transparent;
