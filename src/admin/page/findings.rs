//! The page's answer to "is the cache the problem?". The thresholds are those of the alerts.

use maud::{Markup, html};

use super::Status;
use super::units::percent;
use crate::engine::NodeState;

const GOOD_HIT_RATIO: f64 = 0.9;
const MANY_WAITS: f64 = 0.25;
/// In seconds.
const LONG_LAG: f64 = 10.0;
/// A ratio of fewer reads says little.
const ENOUGH_READS: u64 = 100;

impl Status<'_> {
    pub(super) fn findings(&self) -> Markup {
        let (faults, warnings) = (self.faults(), self.warnings());
        html! {
            ul #findings {
                @for fault in &faults { li.bad { (fault) } }
                @for warning in &warnings { li.warn { (warning) } }
                @if faults.is_empty() && warnings.is_empty() {
                    li.good { "Serving and caching. Every node in use answers." }
                }
            }
        }
    }

    fn faults(&self) -> Vec<String> {
        let nodes = self.nodes.iter().filter_map(|node| match &node.state {
            NodeState::Down(cause) => Some(format!("{} cannot be reached: {cause}.", node.address)),
            NodeState::Refused => Some(format!("{} refuses the sidecar's login.", node.address)),
            _ => None,
        });
        (!self.is_ready)
            .then(|| "Not ready: the sidecar is starting or stopping.".into())
            .into_iter()
            .chain(nodes)
            .collect()
    }

    fn warnings(&self) -> Vec<String> {
        let (mut warnings, recent) = (Vec::new(), self.history.recent());
        if self.metrics.config_valid.get() == 0 {
            warnings.push("The new settings were refused, and the old ones still apply. The log says why.".into());
        }
        let origin = &self.metrics.origin;
        if origin.database_breaker_open.get() == 1 {
            warnings.push("The database's breaker is open, so keys that Redis lacks cannot be loaded.".into());
        }
        for (lag, name) in [(origin.binlog_lag.get(), "binlog"), (origin.journal_lag.get(), "journal")] {
            warnings.extend((lag > LONG_LAG).then(|| format!("The worker is {lag:.0} s behind the {name}.")));
        }
        if self.config.cache.shadow {
            let (hits, mismatches) = (self.metrics.shadow_hits.get(), self.metrics.shadow_mismatches.get());
            warnings.push(format!(
                "Shadow mode: every reply comes from Redis. Of {hits} would-be hits, {mismatches} differed."
            ));
        }
        if !self.caching_off.is_empty() {
            let reasons = Vec::from_iter(self.caching_off.iter().copied()).join(", ");
            let extent = if self.is_caching { " on some links" } else { "" };
            warnings.push(format!("Caching is off{extent}: {reasons}."));
        }
        if self.is_caching && recent.reads() >= ENOUGH_READS {
            if let Some(ratio) = recent.hit_ratio().filter(|&ratio| ratio < GOOD_HIT_RATIO) {
                warnings.push(format!("The hit ratio is {}, under {}.", percent(ratio), percent(GOOD_HIT_RATIO)));
            }
            if let Some(ratio) = recent.waiting_ratio().filter(|&ratio| ratio > MANY_WAITS) {
                warnings.push(format!("{} of reads wait a round trip for proof of freshness.", percent(ratio)));
            }
        }
        warnings
    }
}
