//! Harmless needs a long, steady run of its own, on traffic that tempts a sidecar to fill and never rewards it.

use crate::check;
use crate::plan::{Login, Plan};
use crate::workload::{Client, Step};
use crate::world::World;

const ROUNDS: usize = 500;
const WARM_UP: usize = 200;

/// Redis's commands for each of the client's, after the warm-up.
fn cost(seed: u64, round: fn(&World) -> Vec<(Step, String)>) -> f64 {
    let login = Login { user: "default", database: 0, protocol: 2 };
    let plan = || Plan { is_cluster: seed % 2 == 1, sidecars: 1, latency_ms: 0, ambush_percent: 0, ..Plan::draw() };
    let mut warm = (0, 0);
    let outcome = World::run(seed, plan, async |world| {
        let mut client = Client::connect(&world, 0, login).await.unwrap();
        for number in 0..ROUNDS {
            if number == WARM_UP {
                warm = (world.server.lock().log.len(), world.state.lock().operations.len());
            }
            for (step, command) in round(&world) {
                client.pipeline(vec![(step, vec![command])]).await.unwrap();
            }
            crate::clock::pause(2).await;
        }
    });
    check::all(&outcome).unwrap_or_else(|violation| panic!("seed {seed} breaks {violation}"));
    let is_the_clients = |key: &String| key.starts_with('{');
    assert!(outcome.server.store.names(0).iter().all(is_the_clients), "seed {seed} breaks Harmless: a stored key");
    (outcome.server.log.len() - warm.0) as f64 / (outcome.operations.len() - warm.1) as f64
}

#[test]
fn with_nothing_worth_caching_redis_runs_at_most_a_tenth_more() {
    let each_key_twice = |world: &World| vec![(Step::Read, format!("GET {{a}}{}", world.next_id())); 2];
    let changed_before_each_read = |world: &World| {
        let key = format!("{{b}}{}", fastrand::u8(..20));
        vec![(Step::Write, format!("SET {key} #{}", world.next_id())), (Step::Read, format!("GET {key}"))]
    };
    let mut worst = 0_f64;
    for seed in 0..2 {
        for round in [each_key_twice, changed_before_each_read] {
            worst = worst.max(cost(seed, round));
            assert!(worst <= 1.1, "seed {seed} breaks Harmless: {worst:.3} commands for each of the client's");
        }
    }
    println!("at most {worst:.3} commands for each of the client's");
}
