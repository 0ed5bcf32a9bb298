//! Black-box tests of the rules that shield a database, and of locks, with fleets of the real binary.

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../support/mod.rs"]
mod support;

mod fleet;

mod backfill;
mod deletes;
mod leases;
mod locks;
mod outage;
mod overload;
mod pubsub;
mod settings;
mod stampede;
mod ttls;
