//! nearcache, a sidecar caching proxy for Redis and Valkey. A module imports only from the rows below its own.
//!
//! | modules | job |
//! |---|---|
//! | `app` | wiring, threads, shutdown order |
//! | `client`, `admin` | a client's connection; HTTP and tools |
//! | `sync` | `nearcache sync`, the worker: binlog, journal, filters, warm-ups |
//! | `origin` | the database: loading keys from it, and carrying writes to it |
//! | `engine` | what happens to a command: hit, fill, forward, invalidate |
//! | `upstream` | connections to Redis, topology |
//! | `cache`, `command`, `guard`, `hot`, `rule` | decisions without I/O |
//! | `resp`, `config`, `metrics`, `clock` | the wire format, settings, counters, time |
//!
//! The rules that shield a database span three rows: `guard` decides, `engine::guard` applies that to a command in a
//! batch, and `client::guarded` runs a command that has to wait for a lease, for its turn or for `origin`.

pub mod admin;
pub mod app;
pub mod cache;
pub mod client;
pub mod clock;
pub mod command;
pub mod config;
pub mod engine;
pub mod guard;
pub mod hot;
pub mod metrics;
pub mod origin;
pub mod resp;
pub mod rule;
pub mod sync;
pub mod upstream;
