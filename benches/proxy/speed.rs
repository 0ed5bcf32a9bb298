//! Cost, throughput and latency. Contenders take turns within each round, so a slow spell hits them all alike.

use std::time::Duration;

use crate::shape::{Contender, Shape};
use crate::stage::Stage;
use crate::support::Redis;
use crate::{Plan, load, print_header, print_row, summary};

/// One contender in one round. CPU is in nanoseconds a command.
pub struct Sample {
    pub own_cpu: f64,
    /// With the upstream's.
    pub total_cpu: f64,
    pub throughput: f64,
    pub median_us: f64,
    pub p99_us: f64,
    /// Commands that Redis ran, for each one sent.
    pub reaching_redis: f64,
}

/// All the rounds of one shape. Each has a sample for each contender, and nearcache's comes first.
pub struct Comparison {
    pub name: String,
    contenders: Vec<Contender>,
    rounds: Vec<Vec<Sample>>,
}

impl Comparison {
    fn position(&self, contender: Contender) -> Option<usize> {
        self.contenders.iter().position(|&known| known == contender)
    }

    pub fn figure(&self, contender: Contender, of: fn(&Sample) -> f64) -> f64 {
        let at = self.position(contender).expect("the contender ran");
        median(self.rounds.iter().map(|round| of(&round[at])))
    }

    /// nearcache's figure over a rival's in the same round, if that rival ran.
    pub fn ratio(&self, rival: Contender, of: fn(&Sample) -> f64) -> Option<f64> {
        let at = self.position(rival).filter(|&at| at > 0)?;
        Some(median(self.rounds.iter().map(|round| of(&round[0]) / of(&round[at]))))
    }
}

pub fn report(plan: &Plan, shapes: &[Shape]) {
    if shapes.is_empty() {
        return;
    }
    println!(
        "\nCPU is per command; a ratio is nearcache's figure over that row's. Latency is that of a whole pipeline."
    );
    print_header(&[
        "shape",
        "server",
        "own CPU ns",
        "ratio",
        "CPU with Redis ns",
        "ratio",
        "commands/s",
        "p50 µs",
        "p99 µs",
        "Redis commands each",
        "peak MiB",
    ]);
    let comparisons: Vec<_> = shapes.iter().map(|shape| compare(plan, &shape.clone().within(plan.most_keys))).collect();
    summary::print(&comparisons);
    if let Some(path) = &plan.chart {
        std::fs::write(path, summary::chart(&comparisons).0 + "\n").expect("the chart can be written");
    }
}

fn compare(plan: &Plan, shape: &Shape) -> Comparison {
    let stage = Stage::start(plan, shape);
    stage.prepare(shape);
    if shape.settles {
        plan.cores.dedicate(stage.proxy.process.id(), shape.workers);
        load::run(&shape.clone().clients(8, 256), &stage.contenders[0].1, u32::MAX.into(), plan.settling, || ());
    }
    let round =
        |seed| -> Vec<_> { (0..stage.contenders.len()).map(|at| measure(plan, shape, &stage, at, seed)).collect() };
    // The first round opens the upstream connections and grows the buffers.
    round(0);
    let comparison = Comparison {
        name: shape.name.clone(),
        contenders: stage.contenders.iter().map(|&(contender, _)| contender).collect(),
        rounds: (1..=plan.rounds).map(round).collect(),
    };
    for (at, &contender) in comparison.contenders.iter().enumerate() {
        let figure = |of: fn(&Sample) -> f64| comparison.figure(contender, of);
        let ratio =
            |of: fn(&Sample) -> f64| comparison.ratio(contender, of).map_or_default(|ratio| format!("{ratio:.2}"));
        print_row(&[
            if at == 0 { shape.name.clone() } else { String::new() },
            contender.to_string(),
            format!("{:.0}", figure(|sample| sample.own_cpu)),
            ratio(|sample| sample.own_cpu),
            format!("{:.0}", figure(|sample| sample.total_cpu)),
            ratio(|sample| sample.total_cpu),
            format!("{:.0}", figure(|sample| sample.throughput)),
            format!("{:.0}", figure(|sample| sample.median_us)),
            format!("{:.0}", figure(|sample| sample.p99_us)),
            format!("{:.3}", figure(|sample| sample.reaching_redis)),
            format!("{:.1}", stage.process(contender).peak_resident_mib()),
        ]);
    }
    comparison
}

fn measure(plan: &Plan, shape: &Shape, stage: &Stage, at: usize, seed: u64) -> Sample {
    let ((contender, address), nodes) = (&stage.contenders[at], stage.nodes());
    let process = stage.process(*contender);
    nodes.iter().for_each(|node| plan.cores.share(node.process.id()));
    plan.cores.dedicate(process.id(), shape.workers);

    nodes.iter().for_each(|node| close_blocked(node));
    let meter = || {
        let upstream = nodes.iter().filter(|_| *contender != Contender::Redis).map(|node| node.process.cpu_ns());
        [process.cpu_ns(), upstream.sum(), nodes.iter().map(|node| node.all_calls()).sum()]
    };
    let (mut outcome, [before, after]) = load::run(shape, address, seed, plan.round, meter);
    let [own_cpu, upstream_cpu, reaching_redis] =
        [0, 1, 2].map(|at| after[at].saturating_sub(before[at]) as f64 / outcome.commands as f64);
    outcome.latencies.sort();
    let percentile = |percent| micros(outcome.latencies[outcome.latencies.len() * percent / 100]);
    Sample {
        own_cpu,
        total_cpu: own_cpu + upstream_cpu,
        throughput: outcome.commands as f64 / outcome.elapsed.as_secs_f64(),
        median_us: percentile(50),
        p99_us: percentile(99),
        reaching_redis,
    }
}

/// Predixy can leave the BLPOP of a worker that has gone, which would take a job from the next round.
fn close_blocked(node: &Redis) {
    for client in node.call("CLIENT LIST").text().lines().filter(|client| client.contains(" flags=b ")) {
        let id = client.split([' ', '=']).nth(1).expect("a client's line starts with its id");
        node.call(["CLIENT", "KILL", "ID", id]);
    }
}

fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
