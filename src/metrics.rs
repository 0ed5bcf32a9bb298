//! Every metric, with its help text. No label ever holds a key name or a secret.

mod guards;
mod origin;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts};

/// Prometheus's own registry lists only the metrics that have a series.
struct Registry {
    series: prometheus::Registry,
    names: Mutex<Vec<String>>,
}

pub use self::origin::Origin;

pub struct Metrics {
    registry: Registry,
    pub commands: IntCounter,
    pub hits: IntCounter,
    pub misses: IntCounter,
    pub coalesced: IntCounter,
    pub local_backfills: IntCounter,
    pub redis_backfills: IntCounter,
    pub guards: guards::Guards,
    pub origin: Origin,
    pub invalidations: IntCounter,
    pub flushes: IntCounter,
    pub evictions: IntCounter,
    pub proof_waits: IntCounter,
    pub cache_bytes: IntGauge,
    pub cache_entries: IntGauge,
    pub cache_max_bytes: IntGauge,
    pub estimated_hit_ratio: GaugeVec,
    pub caching_enabled: IntGauge,
    pub caching_off: IntGaugeVec,
    pub connections: IntGauge,
    pub connections_accepted: IntCounter,
    pub connections_dropped: IntCounterVec,
    pub upstream_up: IntGaugeVec,
    pub upstream_connections: IntGaugeVec,
    pub upstream_commands: IntCounterVec,
    pub upstream_errors: IntCounterVec,
    pub upstream_latency: Histogram,
    pub redirects: IntCounterVec,
    pub copy_keys: IntGauge,
    pub copy_promotions: IntCounter,
    pub copy_reads: IntCounterVec,
    pub copy_fallbacks: IntCounter,
    pub copy_repairs: IntCounter,
    pub shadow_hits: IntCounter,
    pub shadow_mismatches: IntCounter,
    pub config_reloads: IntCounterVec,
    pub config_valid: IntGauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let series = prometheus::Registry::new_custom(Some("nearcache".into()), None).expect("the prefix is valid");
        let registry = Registry { series, names: Mutex::default() };
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let gauge = |name, help| register(&registry, IntGauge::new(name, help));
        let gauges = |name, label, help| register(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let counters = |name, label, values: &[&str], help| labelled(&registry, name, label, values, help);
        let latency =
            HistogramOpts::new("upstream_latency_seconds", "From writing a batch to a link to its last reply.")
                .buckets(vec![1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0]);
        let curve = Opts::new("estimated_hit_ratio", "The hit ratio to expect at this multiple of cache.max_memory.");
        let backfills =
            counters("backfills_total", "tier", &[], "Replies stored here, and missing keys filled in Redis.");
        Self {
            commands: counter("commands_total", "Commands received from clients."),
            hits: counter("hits_total", "Reads answered from the local tier. MGET counts each key."),
            misses: counter("misses_total", "Cacheable reads sent to Redis. MGET counts each key."),
            coalesced: counter("coalesced_total", "Reads answered by a fetch that another read had started."),
            local_backfills: backfills.with_label_values(&["local"]),
            redis_backfills: backfills.with_label_values(&["redis"]),
            guards: guards::Guards::new(&registry),
            origin: Origin::new(&registry),
            invalidations: counter("invalidations_total", "Entries dropped because their key changed."),
            flushes: counter("flushes_total", "Times that all entries, or all of one link, were dropped."),
            evictions: counter("evictions_total", "Entries pushed out or turned away for lack of memory."),
            proof_waits: counter("proof_waits_total", "Reads that waited for a link to prove an entry fresh."),
            cache_bytes: gauge("cache_bytes", "Memory that entries take, bookkeeping included."),
            cache_entries: gauge("cache_entries", "Replies in the local tier."),
            cache_max_bytes: gauge("cache_max_bytes", "The setting cache.max_memory."),
            estimated_hit_ratio: register(&registry, GaugeVec::new(curve, &["size"])),
            caching_enabled: gauge("caching_enabled", "1 if some link can cache, else 0."),
            caching_off: gauges("caching_off", "reason", "1 for each reason why some or all links cannot cache."),
            connections: gauge("connections", "Clients connected."),
            connections_accepted: counter("connections_accepted_total", "Client connections accepted."),
            connections_dropped: counters(
                "connections_dropped_total",
                "reason",
                &["connection_limit", "request_limit", "output_limit", "bad_request", "upstream_lost"],
                "Client connections that the proxy closed or refused.",
            ),
            upstream_up: gauges("upstream_up", "node", "1 if the node can be reached, else 0."),
            upstream_connections: gauges(
                "upstream_connections",
                "kind",
                "Connections to Redis: link, pinned or sentinel.",
            ),
            upstream_commands: counters("upstream_commands_total", "node", &[], "Commands sent on links."),
            upstream_errors: counters(
                "upstream_errors_total",
                "kind",
                &["connect", "lost", "timeout"],
                "Failed attempts to connect, links that broke, and links that fell silent.",
            ),
            upstream_latency: register(&registry, Histogram::with_opts(latency)),
            redirects: counters(
                "redirects_total",
                "kind",
                &["moved", "ask", "tryagain"],
                "Cluster redirects absorbed.",
            ),
            copy_keys: gauge("copy_keys", "Hot keys whose copies this sidecar reads."),
            copy_promotions: counter("copy_promotions_total", "Keys that became hot enough for copies."),
            copy_reads: counters("copy_reads_total", "node", &[], "Reads answered by a copy."),
            copy_fallbacks: counter("copy_fallbacks_total", "Reads of a copy that went on to the real key."),
            copy_repairs: counter("copy_repairs_total", "Copies that this keeper found missing and wrote again."),
            shadow_hits: counter("shadow_hits_total", "In shadow mode, reads that would have been hits."),
            shadow_mismatches: counter("shadow_mismatches_total", "Shadow hits that differed from Redis's reply."),
            config_reloads: counters("config_reloads_total", "result", &["ok", "error"], "Reloads of the settings."),
            config_valid: gauge("config_valid", "0 while the files hold settings that were refused, else 1."),
            registry,
        }
    }
}

impl Metrics {
    /// The Prometheus text format.
    pub fn render(&self) -> String {
        prometheus::TextEncoder.encode_to_string(&self.registry.series.gather()).expect("gathered metrics are valid")
    }

    /// Every metric's name, without the prefix.
    pub fn names(&self) -> Vec<String> {
        self.registry.names.lock().clone()
    }
}

/// Known label values start at 0, so that the first event shows as an increase.
fn labelled(registry: &Registry, name: &str, label: &str, values: &[&str], help: &str) -> IntCounterVec {
    let counters = register(registry, IntCounterVec::new(Opts::new(name, help), &[label]));
    values.iter().for_each(|value| _ = counters.with_label_values(&[value]));
    counters
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("the metric is well formed");
    registry.names.lock().extend(collector.desc().iter().map(|description| description.fq_name.clone()));
    registry.series.register(Box::new(collector.clone())).expect("the metric's name is unique");
    collector
}
