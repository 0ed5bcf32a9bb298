//! A sidecar caching proxy for Redis and Valkey.
