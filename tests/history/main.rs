//! Three real sidecars, direct writers and real servers, under faults. A round records every operation around one
//! fault, on keys of its own, and is then checked.

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../support/mod.rs"]
mod support;

mod check;
mod deployment;
mod direct;
mod faults;
mod guards;
mod linearizable;
mod record;
mod workload;

use std::thread;

use deployment::{Deployment, Upstream};
use faults::Fault;
use record::Round;
use support::sleep_ms;
use workload::Pace;

#[derive(Default)]
struct Totals {
    operations: usize,
    failed: usize,
    hits: u64,
    faults: usize,
    /// Reads of leased keys, and holds of a lock.
    guarded: [usize; 2],
    /// In nanoseconds, for each read that was answered.
    staleness: Vec<u64>,
}

impl Totals {
    fn merge(mut self, other: Self) -> Self {
        self.staleness.extend(other.staleness);
        let (operations, failed) = (self.operations + other.operations, self.failed + other.failed);
        self.guarded = [0, 1].map(|index| self.guarded[index] + other.guarded[index]);
        Self { operations, failed, hits: self.hits + other.hits, faults: self.faults + other.faults, ..self }
    }

    fn print(&mut self, name: &str) {
        self.staleness.sort_unstable();
        let Self { operations, failed, hits, faults, guarded: [leased, holds], staleness } = self;
        let [median, tail, worst] =
            [500, 999, 1000].map(|share| staleness[(staleness.len() - 1) * share / 1000] as f64 / 1e6);
        let stale = staleness.len() - staleness.partition_point(|&nanos| nanos == 0);
        println!("{name}: {operations} operations answered, {failed} failed, {hits} hits, {faults} faults");
        println!("  beside them, {leased} reads of leased keys and {holds} holds of a lock");
        println!(
            "  {stale} of {} reads stale: median {median:.1} ms, 99.9th percentile {tail:.1} ms, worst {worst:.1} ms",
            staleness.len()
        );
    }
}

fn play(deployment: &mut Deployment, number: usize, fault: Fault, pace: Pace) -> Totals {
    let (round, addresses, hits) =
        (Round::new(number, deployment.upstream), deployment.addresses.clone(), deployment.hits());
    let mut operations = direct::prepare(&round, &addresses);
    let guards = guards::History::default();
    let loss = thread::scope(|scope| {
        let (round, addresses, stop) = (&round, &addresses, round.stop_on_drop());
        let proxied =
            (0..workload::CLIENTS).map(|client| scope.spawn(move || workload::run(round, addresses, client, pace)));
        let direct = (0..round.databases).map(|database| scope.spawn(move || direct::run(round, addresses, database)));
        let guards = &guards;
        (0..guards::CLIENTS).for_each(|client| _ = scope.spawn(move || guards.run(round, addresses, client)));
        let clients: Vec<_> = proxied.chain(direct).collect();
        round.await_progress();
        sleep_ms(200);
        let loss = fault.inflict(deployment, round);
        // Whatever the fault left stale has to outlive the bound to be caught.
        round.await_progress();
        sleep_ms(check::MAX_STALENESS_MS + 100);
        round.await_progress();
        drop(stop);
        clients.into_iter().for_each(|client| operations.extend(client.join().unwrap()));
        loss
    });
    let checked = check::all(&operations, loss).and_then(|staleness| Ok((staleness, guards.check(loss)?)));
    let (staleness, guarded) =
        checked.unwrap_or_else(|violation| panic!("{fault:?} on {:?} breaks {violation}", deployment.upstream));
    let failed = operations.iter().filter(|operation| operation.outcome == record::Outcome::Unknown).count();
    Totals {
        operations: operations.len() - failed,
        failed,
        hits: deployment.hits() - hits,
        faults: 1,
        guarded,
        staleness,
    }
}

/// Goes through an upstream's faults until it has done `cycles` of them and `operations`.
fn campaign(upstream: Upstream, pace: Pace, cycles: usize, operations: usize) -> Totals {
    let (mut totals, mut deployment) = (Totals::default(), None);
    let faults = Fault::all(upstream);
    while totals.faults < cycles * faults.len() || totals.operations < operations {
        let fault = faults[totals.faults % faults.len()];
        let played = play(deployment.get_or_insert_with(|| Deployment::start(upstream)), totals.faults, fault, pace);
        totals = totals.merge(played);
        deployment.take_if(|_| fault.is_final());
    }
    totals.print(&format!("{upstream:?}"));
    assert!(totals.hits as usize > totals.operations / 10, "the local tier was hardly used");
    assert!(!totals.guarded.contains(&0), "no lease or no lock was used");
    totals
}

const GENTLE: Pace = Pace { depth: 24, rest_ms: 16 };

#[test]
fn the_guarantees_hold_under_faults_on_one_server() {
    campaign(Upstream::Standalone, GENTLE, 1, 0);
}

#[test]
fn the_guarantees_hold_under_faults_with_a_sentinel() {
    campaign(Upstream::Sentinel, GENTLE, 1, 0);
}

#[test]
fn the_guarantees_hold_under_faults_on_a_cluster() {
    campaign(Upstream::Cluster, GENTLE, 1, 0);
}

/// `CYCLES=2` runs a fifth of it.
#[test]
#[ignore = "takes about ten minutes"]
fn the_guarantees_hold_for_ten_million_operations_and_200_faults() {
    let cycles = std::env::var("CYCLES").map_or(10, |cycles| cycles.parse().expect("CYCLES is a number"));
    let pace = Pace { depth: 60, rest_ms: 24 };
    let start = |upstream| thread::spawn(move || campaign(upstream, pace, cycles, cycles * 340_000));
    let campaigns =
        [Upstream::Standalone, Upstream::Sentinel, Upstream::Cluster].map(start).map(|campaign| campaign.join());
    let mut totals = campaigns.into_iter().map(Result::unwrap).fold(Totals::default(), Totals::merge);
    totals.print("All");
    assert!(totals.faults >= cycles * 20);
}
