//! Many clients, large values, slow peers and whole fleets, against the real binary. Memory is read from /proc.
//! The heavy tests are ignored by default, and print the figures of docs/load.md.
#![cfg(target_os = "linux")]

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../support/mod.rs"]
mod support;

mod memory;

mod connections;
mod fleet;
mod sizes;
mod slow;
mod soak;
