//! Real clients and frameworks with their default options. `tests/clients/run` installs them and runs this.
//!
//! A program gets the ports of two sidecars in `PORT` and `SECOND_PORT`. `MODE` says whether to use its cluster
//! client, and `UPSTREAM` whether a Cluster is behind the sidecars. It fails by its exit status.

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;
use std::time::{Duration, Instant};

use support::{Cluster, Process, Proxy, Redis, sleep_ms};

const BOTH_MODES: &[&str] = &["standalone", "cluster"];
/// A client's program starts by opening this many connections, none of which needs one of its own to Redis.
const CONNECTIONS: u64 = 20;

/// What a program has cost.
struct Run {
    hits: u64,
    connections_to_redis: u64,
}

fn run(program: &str, mode: &str, upstream: &str, node: &Redis) -> Run {
    println!("{program}: a {mode} client, a {upstream} upstream");
    let proxies = [(); 2].map(|()| Proxy::start(&node.port, &format!("[listen]\nmode = '{mode}'")));
    proxies[0].client().run("FLUSHALL; SCRIPT FLUSH");
    let accepted = || node.info("total_connections_received").parse::<u64>().unwrap();
    let before = accepted();

    let mut command = Command::new("env");
    command.args(program.split(' ')).current_dir(std::env::var("CLIENTS_DIR").expect("tests/clients/run sets it"));
    command.env("MODE", mode).env("UPSTREAM", upstream);
    command.env("PORT", proxies[0].port.number().to_string()).env("SECOND_PORT", proxies[1].port.number().to_string());
    let (mut process, start) = (Process::spawn(&mut command), Instant::now());
    while process.is_running() {
        assert!(start.elapsed() < Duration::from_secs(120), "the program hangs");
        sleep_ms(50);
    }
    assert!(process.await_exit().success(), "the program failed");
    let total = |name| proxies.iter().map(|proxy| proxy.metric(name)).sum::<u64>();
    assert_eq!(total("connections_dropped_total"), 0, "the program got by only by reconnecting");
    Run { hits: total("hits_total"), connections_to_redis: accepted() - before }
}

fn run_everywhere(program: &str, modes: &[&str], check: fn(&Run)) {
    let (single, cluster) = (Redis::start(), Cluster::start());
    for mode in modes {
        check(&run(program, mode, "standalone", &single));
        check(&run(program, mode, "cluster", &cluster.nodes[0]));
    }
}

fn uses_the_cache(run: &Run) {
    assert!(run.hits > 0, "no read was a hit");
}

fn shares_links(run: &Run) {
    uses_the_cache(run);
    assert!(run.connections_to_redis < CONNECTIONS, "{} connections reached Redis", run.connections_to_redis);
}

macro_rules! programs {
    ($($name:ident: $program:literal, $modes:expr, $check:expr;)*) => {$(
        #[test]
        #[ignore = "run by tests/clients/run"]
        fn $name() {
            run_everywhere($program, $modes, $check);
        }
    )*};
}

programs! {
    redis_py_works: "venv/bin/python python/client.py", BOTH_MODES, shares_links;
    ioredis_works: "node node/ioredis.ts", BOTH_MODES, shares_links;
    node_redis_works: "node node/node-redis.ts", BOTH_MODES, shares_links;
    redis_rs_works: "rust/debug/examples/client", BOTH_MODES, shares_links;
    phpredis_works: "php php/phpredis.php", BOTH_MODES, shares_links;
    predis_works: "php php/predis.php", BOTH_MODES, shares_links;
    redis_rb_works: "ruby ruby/client.rb", BOTH_MODES, shares_links;
    redigo_works: "./redigo", BOTH_MODES, shares_links;
    jedis_works: "java Main", BOTH_MODES, shares_links;
    celery_runs_each_task_once: "venv/bin/python python/tasks.py", &["standalone"], |_| ();
    bullmq_runs_each_job_once: "node node/bullmq.ts", BOTH_MODES, |_| ();
    django_caches_pages_and_sessions: "venv/bin/python python/django_cache.py", &["standalone"], uses_the_cache;
    a_contended_lock_loses_no_update: "venv/bin/python python/lock.py", BOTH_MODES, uses_the_cache;
}
