//! Real sidecars and a model of Redis, on one thread, a virtual clock and in-memory streams.
//! A seed fixes everything. `SEEDS=17` replays one, and `SEEDS=0..100000` runs a range.

#[allow(dead_code, reason = "each binary uses a part of the harness")]
#[path = "../support/reply.rs"]
mod reply;

mod check;
mod clock;
mod cluster;
mod faults;
mod guards;
mod harmless;
mod network;
mod plan;
mod safeguards;
mod scripts;
mod server;
mod store;
mod workload;
mod world;

use std::ops::Range;
use std::thread;

use parking_lot::Mutex;
use plan::Plan;
use world::{Outcome, World};

fn chosen(variable: &str, default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(variable) else { return default };
    let number = |text: &str| text.parse().unwrap_or_else(|_| panic!("{variable} is a number or a range such as 0..9"));
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

fn seeds() -> Range<u64> {
    chosen("SEEDS", 0..2000)
}

fn simulate(seed: u64) -> Outcome {
    let plan = match seed % 2000 {
        ..1800 => Plan::draw,
        1800..1830 => Plan::with_rivals,
        1830..1950 => Plan::with_a_slow_move,
        _ => Plan::with_mixed_types,
    };
    World::run(seed, plan, async |world| {
        tokio::spawn(faults::inflict(world.clone()));
        tokio::spawn(faults::write_directly(world.clone()));
        workload::run(world).await;
    })
}

#[test]
fn every_guarantee_holds_in_every_interleaving() {
    let (waiting, totals) = (Mutex::new(seeds()), Mutex::new([0; 4]));
    let next = || waiting.lock().next();
    let work = || {
        while let Some(seed) = next() {
            let outcome = simulate(seed);
            if seeds().count() == 1 {
                println!("{:?}\n{}", outcome.plan, outcome.trace());
            }
            if let Err(violation) = check::all(&outcome) {
                *waiting.lock() = 0..0;
                panic!("seed {seed} breaks {violation}\nSEEDS={seed} replays it with a trace");
            }
            let counts =
                [outcome.operations.len() as u64, outcome.hits, outcome.coalesced, outcome.faults.len() as u64];
            totals.lock().iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
    };
    thread::scope(|scope| (0..thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work)));
    let [operations, hits, coalesced, faults] = totals.into_inner();
    println!("seeds {:?}: {operations} operations, {hits} hits, {coalesced} coalesced, {faults} faults", seeds());
    assert!(seeds().count() < 100 || (hits > operations / 10 && coalesced > 0), "the local tier was hardly used");
}

#[test]
fn a_seed_replays_to_the_nanosecond() {
    for seed in 0..30 {
        assert!(simulate(seed).trace() == simulate(seed).trace(), "two runs of seed {seed} differ");
    }
}
