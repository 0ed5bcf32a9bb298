//! The engine's figures. Counters are plain numbers under the lock, and are published when someone looks.

use std::collections::BTreeSet;

use prometheus::local::{LocalHistogram, LocalIntCounter};

use super::Engine;
use super::link::LinkState;
use crate::metrics::Metrics;
use crate::upstream::DialError;

pub(super) struct Counts {
    pub commands: LocalIntCounter,
    pub hits: LocalIntCounter,
    pub misses: LocalIntCounter,
    pub coalesced: LocalIntCounter,
    pub backfills: LocalIntCounter,
    pub invalidations: LocalIntCounter,
    pub proof_waits: LocalIntCounter,
    pub latency: LocalHistogram,
}

impl Counts {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            commands: metrics.commands.local(),
            hits: metrics.hits.local(),
            misses: metrics.misses.local(),
            coalesced: metrics.coalesced.local(),
            backfills: metrics.local_backfills.local(),
            invalidations: metrics.invalidations.local(),
            proof_waits: metrics.proof_waits.local(),
            latency: metrics.upstream_latency.local(),
        }
    }
}

impl Engine {
    #[inline]
    pub fn count_commands(&mut self, count: u64) {
        self.counts.commands.inc_by(count);
    }

    /// Brings the metrics up to date.
    pub fn publish(&mut self) {
        let (metrics, usage) = (&self.metrics, self.cache.usage());
        let Counts { commands, hits, misses, coalesced, backfills, invalidations, proof_waits, latency } = &self.counts;
        let per_link = self.links.iter().filter_map(|(_, link)| link.commands.as_ref());
        let counters = [commands, hits, misses, coalesced, backfills, invalidations, proof_waits];
        counters.into_iter().chain(per_link).for_each(LocalIntCounter::flush);
        latency.flush();
        metrics.evictions.inc_by(usage.evictions - metrics.evictions.get());
        metrics.cache_bytes.set(usage.bytes as i64);
        metrics.cache_entries.set(usage.entries as i64);
        metrics.cache_max_bytes.set(self.config.cache.max_memory as i64);
        let (is_caching, reasons) = self.caching();
        metrics.caching_enabled.set(is_caching.into());
        metrics.caching_off.reset();
        reasons.iter().for_each(|reason| metrics.caching_off.with_label_values(&[reason]).set(1));
        metrics.upstream_up.reset();
        for (_, link) in self.links.iter().filter(|(_, link)| !link.retired) {
            // A node that refuses a login can still be reached.
            let is_up = matches!(link.state, LinkState::Up | LinkState::Down(DialError::Refused(_)));
            let known = self.topology.node(link.node.id).and_then(|node| node.endpoints.first());
            let endpoint = link.endpoint.as_ref().or(known).unwrap_or(&self.config.upstream.url.endpoints[0]);
            let gauge = metrics.upstream_up.with_label_values(&[endpoint.to_string()]);
            gauge.set(gauge.get().max(is_up.into()));
        }
    }

    /// Whether some link can cache, and the reasons why some or all can't.
    pub fn caching(&self) -> (bool, BTreeSet<&'static str>) {
        if self.config.cache.max_memory == 0 {
            return (false, ["disabled"].into());
        }
        let up: Vec<_> = self.links.iter().map(|(_, link)| link).filter(|link| link.is_up()).collect();
        let reasons = up.iter().filter_map(|link| link.uncached).chain(up.is_empty().then_some("not_connected"));
        (up.iter().any(|link| link.uncached.is_none()), reasons.collect())
    }
}
