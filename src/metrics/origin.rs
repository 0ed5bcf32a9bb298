//! The metrics of rules with an origin, in a sidecar and in the worker.

use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge};

use super::{Registry, labelled, register};

pub struct Origin {
    pub reads: IntCounterVec,
    pub refreshes: IntCounter,
    pub database_queries: IntCounterVec,
    pub database_latency: Histogram,
    pub database_connections: IntGauge,
    pub database_breaker_open: IntGauge,
    pub leader: IntGauge,
    pub binlog_lag: Gauge,
    pub binlog_rows: IntCounter,
    pub binlog_reconnects: IntCounter,
    pub rule_invalidations: IntCounterVec,
    pub rules_owed: IntGauge,
    pub filter_builds: IntCounter,
    pub journal_writes: IntCounterVec,
    pub journal_length: IntGauge,
    pub journal_lag: Gauge,
    pub dead_letters: IntGauge,
    pub warmed: IntCounter,
}

impl Origin {
    pub(super) fn new(registry: &Registry) -> Self {
        let counter = |name, help| register(registry, IntCounter::new(name, help));
        let gauge = |name, help| register(registry, IntGauge::new(name, help));
        let seconds = |name, help| register(registry, Gauge::new(name, help));
        let latency = HistogramOpts::new("database_latency_seconds", "From a query's turn to its answer.")
            .buckets(vec![5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5]);
        Self {
            reads: labelled(
                registry,
                "origin_reads_total",
                "outcome",
                &["loaded", "absent", "waited", "remembered", "filtered", "journal"],
                "Reads of keys with an origin that Redis lacked.",
            ),
            refreshes: counter("origin_refreshes_total", "Hot keys reloaded before they expired."),
            database_queries: labelled(
                registry,
                "database_queries_total",
                "outcome",
                &["ok", "rejected", "error", "shed"],
                "Reads and writes for the database. Those that were shed never reached it.",
            ),
            database_latency: register(registry, Histogram::with_opts(latency)),
            database_connections: gauge("database_connections", "Connections in the pool."),
            database_breaker_open: gauge("database_breaker_open", "1 while the database's breaker is open, else 0."),
            leader: gauge("sync_leader", "1 if this worker leads, else 0."),
            binlog_lag: seconds(
                "binlog_lag_seconds",
                "The age of the latest end of the binlog that the leader has reached.",
            ),
            binlog_rows: counter("binlog_rows_total", "Changed rows that were traced to keys."),
            binlog_reconnects: counter("binlog_reconnects_total", "Times that following the binlog stopped."),
            rule_invalidations: labelled(
                registry,
                "rule_invalidations_total",
                "cause",
                &[
                    "no_position",
                    "position_unusable",
                    "new_rules",
                    "lag",
                    "definition",
                    "statement",
                    "cascade",
                    "xa",
                    "unreadable_row",
                    "unreadable_event",
                ],
                "Times that all keys of a rule had to be invalidated.",
            ),
            rules_owed: gauge("rule_invalidations_pending", "Rules whose keys are all yet to be deleted."),
            filter_builds: counter("filter_builds_total", "Bloom filters built."),
            journal_writes: labelled(
                registry,
                "journal_writes_total",
                "outcome",
                &["applied", "dead", "retried"],
                "Writes taken from the journal, and batches that had to wait.",
            ),
            journal_length: gauge("journal_length", "Writes that await the database."),
            journal_lag: seconds("journal_lag_seconds", "The age of the oldest write that awaits the database."),
            dead_letters: gauge(
                "journal_dead_letters",
                "Writes that the database refused, and that nobody has removed.",
            ),
            warmed: counter("origin_warmed_total", "Keys loaded by scheduled warm-ups."),
        }
    }
}
