//! The last minutes of the counters, so that the status page has something to draw when it is first opened.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use prometheus::core::{Collector, Metric};

use crate::clock::Time;
use crate::engine::Shared;

pub const STEP: Duration = Duration::from_secs(2);
pub const SPAN: Duration = Duration::from_secs(300);
/// The steps over which the page's figures are averaged.
const RECENT: usize = 5;

pub struct History {
    pub started: Time,
    /// Oldest first, within `SPAN`, and never empty.
    samples: VecDeque<Sample>,
}

/// The counters at one moment.
struct Sample {
    at: Time,
    commands: u64,
    /// Reads that Redis did not have to answer, or in shadow mode would not have had to.
    saved: u64,
    misses: u64,
    proof_waits: u64,
    invalidations: u64,
    /// Commands sent, by node.
    sent: HashMap<String, u64>,
    /// Each bucket's upper bound in seconds and cumulative count, and the count of all.
    latencies: Vec<(f64, u64)>,
    batches: u64,
}

/// What happened between two samples.
#[derive(Clone, Copy)]
pub struct Period<'a> {
    from: &'a Sample,
    to: &'a Sample,
}

impl History {
    pub fn new(shared: &Shared) -> Self {
        let first = Sample::take(shared);
        Self { started: first.at, samples: [first].into() }
    }

    pub fn record(&mut self, shared: &Shared) {
        let sample = Sample::take(shared);
        self.samples.retain(|old| sample.at.since(old.at) <= SPAN);
        self.samples.push_back(sample);
    }

    /// Each step, oldest first, with how long before the latest sample it ended.
    pub fn steps(&self) -> impl Iterator<Item = (Duration, Period<'_>)> {
        let (latest, pairs) = (self.recent().to.at, self.samples.iter().zip(self.samples.iter().skip(1)));
        pairs.map(move |(from, to)| (latest.since(to.at), Period { from, to }))
    }

    pub fn recent(&self) -> Period<'_> {
        let last = self.samples.len() - 1;
        Period { from: &self.samples[last.saturating_sub(RECENT)], to: &self.samples[last] }
    }
}

impl Sample {
    fn take(shared: &Shared) -> Self {
        let at = {
            let mut engine = shared.lock();
            engine.publish();
            engine.now()
        };
        let metrics = &shared.metrics;
        let (sent, latency) = (metrics.upstream_commands.collect(), metrics.upstream_latency.metric());
        let (sent, latency) = (sent.iter().flat_map(|family| family.get_metric()), latency.get_histogram());
        Self {
            at,
            commands: metrics.commands.get(),
            saved: metrics.hits.get() + metrics.coalesced.get() + metrics.shadow_hits.get(),
            misses: metrics.misses.get(),
            proof_waits: metrics.proof_waits.get(),
            invalidations: metrics.invalidations.get(),
            sent: sent
                .map(|node| (node.get_label()[0].value().into(), node.get_counter().get_value() as u64))
                .collect(),
            latencies: latency
                .get_bucket()
                .iter()
                .map(|bucket| (bucket.upper_bound(), bucket.cumulative_count()))
                .collect(),
            batches: latency.get_sample_count(),
        }
    }
}

impl Period<'_> {
    /// Cacheable reads.
    pub fn reads(self) -> u64 {
        self.increase(|sample| sample.saved + sample.misses)
    }

    pub fn hit_ratio(self) -> Option<f64> {
        self.share_of_reads(|sample| sample.saved)
    }

    pub fn waiting_ratio(self) -> Option<f64> {
        self.share_of_reads(|sample| sample.proof_waits)
    }

    pub fn commands(self) -> Option<f64> {
        self.rate(|sample| sample.commands)
    }

    pub fn invalidations(self) -> Option<f64> {
        self.rate(|sample| sample.invalidations)
    }

    pub fn sent(self) -> Option<f64> {
        self.rate(|sample| sample.sent.values().sum())
    }

    pub fn sent_to(self, node: &str) -> Option<f64> {
        self.rate(|sample| sample.sent.get(node).copied().unwrap_or(0))
    }

    /// Seconds, interpolated within a bucket as Prometheus does.
    pub fn latency(self, quantile: f64) -> Option<f64> {
        let rank = quantile * self.increase(|sample| sample.batches) as f64;
        if rank == 0.0 {
            return None;
        }
        let (mut floor, mut below) = (0.0, 0.0);
        for (index, &(bound, _)) in self.to.latencies.iter().enumerate() {
            let count = self.increase(|sample| sample.latencies[index].1) as f64;
            if count >= rank {
                return Some(floor + (bound - floor) * (rank - below) / (count - below));
            }
            (floor, below) = (bound, count);
        }
        Some(floor)
    }

    fn increase(self, counter: impl Fn(&Sample) -> u64) -> u64 {
        counter(self.to).saturating_sub(counter(self.from))
    }

    fn rate(self, counter: impl Fn(&Sample) -> u64) -> Option<f64> {
        let seconds = self.to.at.since(self.from.at).as_secs_f64();
        (seconds > 0.0).then(|| self.increase(counter) as f64 / seconds)
    }

    fn share_of_reads(self, counter: impl Fn(&Sample) -> u64) -> Option<f64> {
        (self.reads() > 0).then(|| self.increase(counter) as f64 / self.reads() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(second: u64, saved: u64, misses: u64, latencies: [u64; 3]) -> Sample {
        Sample {
            at: Time::ZERO + Duration::from_secs(second),
            commands: saved + misses,
            saved,
            misses,
            proof_waits: 0,
            invalidations: 0,
            sent: [("a:1".into(), misses)].into(),
            latencies: vec![(1.0, latencies[0]), (3.0, latencies[1])],
            batches: latencies[2],
        }
    }

    #[test]
    fn a_period_counts_only_what_happened_in_it() {
        let period = Period { from: &sample(10, 0, 1000, [500; 3]), to: &sample(12, 90, 1010, [540, 590, 600]) };
        assert_eq!((period.hit_ratio(), period.commands()), (Some(0.9), Some(50.0)));
        assert_eq!(["a:1", "b:1"].map(|node| period.sent_to(node)), [Some(5.0), Some(0.0)]);
        assert_eq!([0.2, 0.65, 0.99].map(|quantile| period.latency(quantile)), [Some(0.5), Some(2.0), Some(3.0)]);
    }

    #[test]
    fn an_empty_period_has_no_figures() {
        let only = &sample(10, 5, 5, [5; 3]);
        let period = Period { from: only, to: only };
        assert_eq!([period.hit_ratio(), period.commands(), period.latency(0.5)], [None; 3]);
    }
}
