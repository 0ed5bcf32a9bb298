//! The metrics of the rules that shield a database, and of locks.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec};

use super::{Registry, labelled, register};

pub struct Guards {
    pub leases: IntCounterVec,
    pub refused_backfills: IntCounter,
    pub load_time: Histogram,
    pub jittered: IntCounter,
}

impl Guards {
    pub(super) fn new(registry: &Registry) -> Self {
        let counter = |name, help| register(registry, IntCounter::new(name, help));
        let load_time = HistogramOpts::new("backfill_seconds", "From a nil on a leased key to the SET that follows.")
            .buckets(vec![1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0]);
        Self {
            leases: labelled(
                registry,
                "lease_reads_total",
                "outcome",
                &["granted", "rebuild", "waited", "holder", "timeout", "lapsed", "failed", "forbidden", "unrecorded"],
                "Reads of leased keys that were missing or due. All but `waited` got a nil.",
            ),
            refused_backfills: counter("backfills_refused_total", "Values not kept because they may be outdated."),
            load_time: register(registry, Histogram::with_opts(load_time)),
            jittered: counter("ttl_jittered_total", "Commands whose TTL was lengthened by ttl_jitter."),
        }
    }
}
