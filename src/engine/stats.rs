//! The engine's figures. Counters are plain numbers under the lock, and are published when someone looks.

use std::collections::BTreeSet;

use prometheus::local::{LocalHistogram, LocalIntCounter};

use super::Engine;
use super::link::LinkState;
use crate::config::Endpoint;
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
    /// The nodes that have series of their own.
    pub nodes: BTreeSet<Endpoint>,
}

pub(super) struct NodeCounts {
    pub commands: LocalIntCounter,
    pub copy_reads: LocalIntCounter,
}

impl NodeCounts {
    pub fn new(metrics: &Metrics, node: &Endpoint) -> Self {
        let [commands, copy_reads] = [&metrics.upstream_commands, &metrics.copy_reads]
            .map(|all| all.with_label_values(&[node.to_string()]).local());
        Self { commands, copy_reads }
    }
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
            nodes: BTreeSet::new(),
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
        let Counts { commands, hits, misses, coalesced, backfills, invalidations, proof_waits, latency, nodes } =
            &mut self.counts;
        let per_link = self.links.iter().filter_map(|(_, link)| link.counts.as_ref());
        let per_link = per_link.flat_map(|counts| [&counts.commands, &counts.copy_reads]);
        let counters = [commands, hits, misses, coalesced, backfills, invalidations, proof_waits];
        counters.map(|counter| &*counter).into_iter().chain(per_link).for_each(LocalIntCounter::flush);
        latency.flush();
        for gone in
            nodes.extract_if(.., |node| !self.links.iter().any(|(_, link)| link.endpoint.as_ref() == Some(node)))
        {
            _ = [&metrics.upstream_commands, &metrics.copy_reads]
                .map(|all| all.remove_label_values(&[gone.to_string()]));
        }
        metrics.evictions.inc_by(usage.evictions - metrics.evictions.get());
        metrics.cache_bytes.set(usage.bytes as i64);
        metrics.cache_entries.set(usage.entries as i64);
        metrics.cache_max_bytes.set(self.config.cache.max_memory as i64);
        for (multiple, ratio) in self.capacity_curve() {
            let label = [multiple.to_string()];
            match ratio {
                Some(ratio) => metrics.estimated_hit_ratio.with_label_values(&label).set(ratio),
                None => _ = metrics.estimated_hit_ratio.remove_label_values(&label),
            }
        }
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

    /// Multiples of `max_memory`, each with the hit ratio that it would give.
    pub fn capacity_curve(&self) -> [(f64, Option<f64>); 5] {
        self.cache.capacity.curve()
    }

    /// Whether some link can cache, and the reasons why some or all can't.
    pub fn caching(&self) -> (bool, BTreeSet<&'static str>) {
        if self.config.cache.max_memory == 0 {
            return (false, ["disabled"].into());
        }
        let up: Vec<_> = self.links.iter().map(|(_, link)| link).filter(|link| link.is_up()).collect();
        let reasons = up.iter().filter_map(|link| link.uncached).chain(up.is_empty().then_some("not_connected"));
        let refused = self.links.iter().any(|(_, link)| link.is_own_login_refused()).then_some("login_refused");
        (up.iter().any(|link| link.uncached.is_none()), reasons.chain(refused).collect())
    }
}
