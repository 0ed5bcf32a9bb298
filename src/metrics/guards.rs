//! The metrics of the rules that shield a database, and of locks.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge};

use super::{Registry, labelled, register};

pub struct Guards {
    pub leases: IntCounterVec,
    pub refused_backfills: IntCounter,
    pub load_time: Histogram,
    pub jittered: IntCounter,
    pub double_deletes: IntCounterVec,
    pub announcements: IntCounterVec,
    pub breaker_trips: IntCounter,
    pub breakers_open: IntGauge,
    pub stale_replies: IntCounterVec,
    pub fallback_replies: IntCounterVec,
    pub turned_away: IntCounterVec,
    pub delayed_misses: IntCounter,
    pub invalidated_keys: IntCounter,
    pub locks: IntCounterVec,
    pub lock_node_errors: IntCounterVec,
}

impl Guards {
    pub(super) fn new(registry: &Registry) -> Self {
        let counter = |name, help| register(registry, IntCounter::new(name, help));
        let counters = |name, label, values: &[&str], help| labelled(registry, name, label, values, help);
        let load_time = HistogramOpts::new("backfill_seconds", "From a nil on a leased key to the SET that follows.")
            .buckets(vec![1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0]);
        Self {
            leases: counters(
                "lease_reads_total",
                "outcome",
                &["granted", "rebuild", "waited", "holder", "timeout", "lapsed", "failed", "forbidden", "unrecorded"],
                "Reads of leased keys that were missing or due. All but `waited` got a nil.",
            ),
            refused_backfills: counter("backfills_refused_total", "Values not kept because they may be outdated."),
            load_time: register(registry, Histogram::with_opts(load_time)),
            jittered: counter("ttl_jittered_total", "Commands whose TTL was lengthened by ttl_jitter."),
            double_deletes: counters(
                "double_deletes_total",
                "outcome",
                &["done", "retried", "failed", "dropped"],
                "Second deletes.",
            ),
            announcements: counters(
                "announcements_total",
                "outcome",
                &["done", "retried", "failed", "dropped", "heard"],
                "Messages on cache.channel.",
            ),
            breaker_trips: counter("breaker_trips_total", "Times that a node's circuit breaker opened."),
            breakers_open: register(registry, IntGauge::new("breakers_open", "Nodes whose circuit breaker is open.")),
            stale_replies: counters(
                "stale_replies_total",
                "cause",
                &["outage", "degrade"],
                "Reads given a stale reply.",
            ),
            fallback_replies: counters(
                "fallback_replies_total",
                "cause",
                &["outage", "degrade", "miss_rate", "allow"],
                "Reads given their rule's fallback.",
            ),
            turned_away: counters(
                "turned_away_total",
                "cause",
                &["degrade", "miss_rate", "allow"],
                "Reads given a TURNEDAWAY error.",
            ),
            delayed_misses: counter("delayed_misses_total", "Nils that waited for their turn under miss_rate."),
            invalidated_keys: counter("invalidated_keys_total", "Keys deleted by NEARCACHE INVALIDATE."),
            locks: counters(
                "locks_total",
                "event",
                &["taken", "busy", "failed", "unlocked", "abandoned", "lost"],
                "What became of NEARCACHE LOCK.",
            ),
            lock_node_errors: counters(
                "lock_node_errors_total",
                "node",
                &[],
                "Calls to one of locks.nodes that failed.",
            ),
        }
    }
}
