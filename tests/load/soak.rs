//! Twenty minutes of every kind of traffic at an even pace, in front of a Cluster whose links keep breaking.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::memory::open_files;
use crate::support::{Client, Cluster, Proxy};

const MINUTES: usize = 20;
const ROUNDS_A_SECOND: usize = 20;
const KEYS: usize = 30_000;

/// A value starts with its key's number, so that a reply meant for another key shows.
fn value(key: usize, rng: &mut Rng) -> String {
    format!("{key}:{}", "x".repeat(rng.usize(..4000)))
}

/// The popular keys drift, so entries are filled, invalidated, expired and evicted all the time.
fn use_the_cache(client: &mut Client, round: usize, rng: &mut Rng) {
    let keys: Vec<_> = (0..50).map(|_| (round * 3 + (rng.f64().powi(2) * 400.0) as usize) % KEYS).collect();
    let mut replies = client.pipeline(keys[..45].iter().map(|key| format!("GET k{key}")));
    replies
        .extend(client.call(keys[45..].iter().fold("MGET".to_owned(), |line, key| format!("{line} k{key}"))).items());
    for (key, reply) in keys.iter().zip(replies) {
        assert!(reply.text().starts_with(&format!("{key}:")), "k{key} answered {reply:?}");
    }
    client.run(&format!("SET k{} {}; GET missing:{round}; GET missing:{round}", keys[0], value(keys[0], rng)));
}

fn visit_briefly(proxy: &Proxy, round: usize) {
    let mut client = proxy.client().speaking(2 + (round / 5 % 2) as u8);
    client.run(&format!("AUTH user{} pw; CLIENT SETNAME visitor{round}", round % 3));
    match round % 5 {
        0 => client.run("WATCH {a}x; GET {a}x; MULTI; INCR {a}x; EXEC"),
        1 => client.run("RPUSH jobs job; BLPOP jobs 1"),
        2 => {
            client.run(&format!("SUBSCRIBE channel{round}"));
            proxy.client().run(&format!("PUBLISH channel{round} hello"));
            assert_eq!(client.read().items()[2], "hello");
        }
        3 => assert_eq!(client.call(["EVAL", "return redis.call('SET', KEYS[1], 1)", "1", "lock"]), "OK"),
        _ => _ = client.send_all(["GET k1", "INCR abandoned", "BLPOP nothing 0"]),
    }
}

#[test]
#[ignore = "takes 20 minutes"]
fn memory_and_descriptors_stay_flat_for_twenty_minutes() {
    let cluster = Cluster::start();
    (0..3).for_each(|user| cluster.run_on_all(&format!("ACL SETUSER user{user} on >pw ~* &* +@all")));
    let proxy = Proxy::start(cluster.seed(), "[cache]\nmax_memory = '4MiB'");
    let (mut rng, mut clients) = (Rng::with_seed(1), [2, 3].map(|protocol| proxy.client().speaking(protocol)));
    clients[0].pipeline((0..KEYS).map(|key| format!("SET k{key} {}", value(key, &mut rng))));

    let (start, mut round, mut minutes) = (Instant::now(), 0, Vec::new());
    for minute in 0..MINUTES {
        let (mut resident, mut files) = (0.0, 0);
        for _ in 0..60 {
            for _ in 0..ROUNDS_A_SECOND {
                round += 1;
                use_the_cache(&mut clients[round % 2], round, &mut rng);
                visit_briefly(&proxy, round);
                let due = start + Duration::from_secs(round as u64) / ROUNDS_A_SECOND as u32;
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            (resident, files) = (resident + proxy.process.resident_mib() / 60.0, files.max(open_files(&proxy)));
        }
        println!("minute {}: {resident:.1} MiB, at most {files} descriptors", minute + 1);
        minutes.push((resident, files));
        cluster.nodes[minute % 3].run("CLIENT KILL USER default SKIPME yes");
        for key in ["b", "c", "a"] {
            proxy.await_reply(&format!("SET {key} 1"), "OK");
        }
    }
    for counter in ["commands", "hits", "invalidations", "evictions", "connections_accepted"] {
        let count = proxy.metric(&format!("{counter}_total"));
        println!("{counter}: {count}");
        assert!(count > 0, "the load caused no {counter}");
    }
    println!("{:.1}% of a core", proxy.process.cpu_ns() as f64 / start.elapsed().as_nanos() as f64 * 100.0);
    let quarter = |index: usize| minutes.chunks(MINUTES / 4).nth(index).unwrap().iter();
    let [early, late] = [1, 3].map(|index| quarter(index).map(|minute| minute.0).sum::<f64>() * 4.0 / MINUTES as f64);
    assert!(late <= early + 1.5, "from {early:.1} MiB in the second quarter to {late:.1} in the last");
    let [early, late] = [1, 3].map(|index| quarter(index).map(|minute| minute.1).max().unwrap());
    assert!(late <= early + 10, "from {early} descriptors to {late}");
}
