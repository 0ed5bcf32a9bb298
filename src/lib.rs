//! A sidecar caching proxy for Redis and Valkey.

pub mod config;
pub mod rule;
