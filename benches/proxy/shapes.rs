//! The table of shapes. Each changes a little of the base.

use crate::shape::{Beside, Contender, GET, SET, Shape, Upstream, beside, hits, shape, workload};
use crate::workload::{Pick, Workload};

const NO_TWEMPROXY: &[Contender] = &[Contender::Redis, Contender::Predixy];
const DIRECT: &[Contender] = &[Contender::Redis];
const MILLION: u64 = 1_000_000;
const QUEUE_WORKER: &str = "RPUSH jobs $; BLPOP jobs 0";

pub fn speed() -> Vec<Shape> {
    [depths(), sizes(), commands(), settings(), distant(), disturbed()].concat()
}

fn depths() -> Vec<Shape> {
    let kinds: [fn(&str) -> Shape; 6] = [
        |name| Shape { by_default: true, ..hits(name, GET) },
        |name| Shape { by_default: true, ..shape(format!("writes, {name}"), SET) },
        |name| shape(format!("cold reads, {name}"), GET).keys(MILLION).pick(Pick::Scan),
        |name| shape(format!("missing keys, {name}"), GET).pick(Pick::Fresh(1)),
        |name| shape(format!("mix of 10% writes, {name}"), GET).writing(10).settled(),
        |name| hits(&format!("Cluster, {name}"), GET).on_cluster(),
    ];
    let at_depths =
        |kind: &fn(&str) -> Shape| [1, 16, 64].map(|depth| kind(&format!("depth {depth}")).clients(50, depth));
    kinds.iter().flat_map(at_depths).collect()
}

fn sizes() -> Vec<Shape> {
    let roomy = "[cache]\nmax_memory = '1GiB'\nmax_age = '10m'";
    let mut shapes = vec![
        hits("1,000 keys", GET).keys(1000),
        hits("100,000 keys", GET).keys(100_000).config(roomy),
        hits("a million keys", GET).keys(MILLION).config(roomy),
        hits("a million keys, Zipf", GET).keys(MILLION).pick(Pick::Zipf).config(roomy),
        hits("a million keys, scanning", GET).keys(MILLION).pick(Pick::Scan).config(roomy),
        shape("overfull, a million keys, uniform", GET).keys(MILLION).settled(),
        shape("overfull, a million keys, Zipf", GET).keys(MILLION).pick(Pick::Zipf).settled(),
    ];
    for (name, connections) in [("1 connection", 1), ("2,000 connections", 2000)] {
        shapes.push(hits(name, GET).clients(connections, 1));
        shapes.push(shape(format!("writes, {name}"), SET).clients(connections, 1));
    }
    let values = [
        ("16 B", 16, 10_000, 50, 16),
        ("1 KiB", 1 << 10, 10_000, 50, 16),
        ("100 KiB", 100 << 10, 200, 50, 1),
        ("10 MiB", 10 << 20, 4, 2, 1),
    ];
    for (size, bytes, keys, connections, depth) in values {
        let name = format!("values of {size}");
        let reads =
            if bytes > 1 << 20 { shape(format!("reads above max_value, {name}"), GET) } else { hits(&name, GET) };
        for shape in [reads, shape(format!("writes, {name}"), SET)] {
            shapes.push(shape.value(bytes).keys(keys).clients(connections, depth));
        }
    }
    shapes
}

fn commands() -> Vec<Shape> {
    let mget = format!("MGET{}", " key:#".repeat(100));
    let members = |member: fn(u32) -> String| (0..20).map(member).collect::<String>();
    let hash = format!("HSET key:#{}", members(|at| format!(" field{at} $")));
    let sorted_set = format!("ZADD key:#{}", members(|at| format!(" {at}.5 member{at}")));
    let workers = Beside { replies_per_command: 1, ..beside("BLPOP jobs 0", 50, 0) };
    let subscribers = Beside { subscribes: true, replies_per_command: 50, ..beside("SUBSCRIBE news", 50, 0) };
    vec![
        hits("MGET of 100", &mget).clients(50, 1),
        hits("Cluster, cross-slot MGET of 100", &mget).clients(50, 1).on_cluster(),
        shape("cold reads, MGET of 100", &mget).keys(MILLION).pick(Pick::Scan).clients(50, 1),
        shape("cold reads, Cluster, cross-slot MGET of 100", &mget)
            .keys(MILLION)
            .pick(Pick::Scan)
            .clients(50, 1)
            .on_cluster(),
        shape("writes, Cluster", SET).on_cluster(),
        hits("HGETALL of 20", "HGETALL key:#").data(&hash).value(16),
        hits("ZRANGE of 20", "ZRANGE key:# 0 -1 WITHSCORES").data(&sorted_set),
        shape("scripts", "EVAL return(redis.call('GET',KEYS[1])) 1 key:#"),
        Shape { rivals: NO_TWEMPROXY, ..shape("transactions", "MULTI; SET key:# $; INCR count; EXEC").clients(50, 1) },
        shape("BLPOP queue, per job", "RPUSH jobs $").clients(8, 1).beside(workers, NO_TWEMPROXY),
        shape("pub/sub to 50, per message", "PUBLISH news $").clients(1, 1).beside(subscribers, NO_TWEMPROXY),
        Shape { reconnects: true, ..shape("connect, AUTH, GET, close", GET).clients(8, 1) },
    ]
}

fn settings() -> Vec<Shape> {
    let rules: String = (0..100).map(|at| format!("[[rule]]\nmatch = 'other{at}:*'\ncache = false\n")).collect();
    let mut shapes = Vec::new();
    for base in [hits("", GET), shape("writes, ", SET)] {
        let named = |name| Shape { name: format!("{}{name}", base.name), ..base.clone() };
        shapes.extend([
            Shape { resp3: true, rivals: DIRECT, ..named("RESP3").settled() },
            Shape { unix: true, ..named("Unix socket") },
            Shape { upstream: Upstream::Tls, rivals: &[], ..named("TLS to Redis") },
            Shape { workers: 2, ..named("two workers") },
            named("100 rules").config(&rules),
        ]);
    }
    for level in ["strict", "coordinated", "bounded"] {
        shapes.push(hits(&format!("level {level}"), GET).config(&format!("[cache]\nconsistency = '{level}'")));
    }
    shapes
}

fn distant() -> Vec<Shape> {
    let far = |name| Shape { upstream: Upstream::Distant, ..shape(format!("0.5 ms away, {name}"), GET).clients(8, 1) };
    vec![
        far("90% of reads on 100 keys").keys(MILLION).pick(Pick::Hot),
        far("Zipf with 5% writes").keys(MILLION).pick(Pick::Zipf).writing(5).settled(),
        far("nothing cacheable").pick(Pick::Fresh(1)),
        Shape { warm: true, ..far("hits") },
        Shape { warm: true, ..far("hits beside a queue worker").beside(beside(QUEUE_WORKER, 1, 0), NO_TWEMPROXY) },
    ]
}

/// The same hits, alone and beside something that could slow them.
fn disturbed() -> Vec<Shape> {
    let base = |name| hits(name, GET).keys(1000).clients(8, 1);
    let limited = |name| base(name).beside(beside("INCR rate:#", 4, 0), &[]).on_cluster();
    let storm = Workload { pick: Pick::Fresh(5), connections: 1, ..workload("GET storm:#") };
    let long_list = format!("RPUSH long{}", " item".repeat(MILLION as usize));
    vec![
        base("quiet"),
        base("beside flushes").beside(beside("SELECT 1; FLUSHDB", 1, 100), DIRECT),
        base("beside an eviction storm")
            .beside(Beside { load: storm, ..beside("", 1, 0) }, DIRECT)
            .config("[cache]\nmax_memory = '4MiB'"),
        Shape { data: vec![SET.into(), "SETRANGE huge 10485759 x".into()], ..base("beside values of 10 MiB") }
            .beside(beside("GET huge", 1, 50), DIRECT),
        Shape { data: vec![SET.into(), long_list], ..base("beside lists of a million items") }
            .beside(beside("LRANGE long 0 -1", 1, 50), DIRECT),
        base("beside a queue worker").beside(beside(QUEUE_WORKER, 1, 0), NO_TWEMPROXY),
        base("Cluster, quiet").on_cluster(),
        limited("Cluster, beside a rate limiter"),
        limited("Cluster, limiter with coordinates = false").config("[[rule]]\nmatch = 'rate:*'\ncoordinates = false"),
    ]
}

pub fn memory() -> Vec<Shape> {
    let churn = |name, template: &str| Shape {
        rivals: &[],
        data: Vec::new(),
        ..shape(format!("memory, {name}"), template).pick(Pick::Fresh(5)).clients(4, 64)
    };
    vec![
        Shape { by_default: true, ..churn("missing keys", GET) },
        Shape { by_default: true, ..churn("keys of 1 KiB", &format!("GET {}#", "k".repeat(1010))) },
        churn("ranges of one key", "GETRANGE text 0 #").data("SET text $"),
        churn("values of 100 B, Zipf", GET).data(SET).keys(MILLION).pick(Pick::Zipf),
        churn("values of 1 KiB, Zipf", GET).data(SET).value(1024).keys(300_000).pick(Pick::Zipf),
    ]
}

/// The cache holds about a tenth of the keys.
pub fn hit_ratio() -> Vec<Shape> {
    let picks =
        [("Zipf", Pick::Zipf), ("uniform", Pick::Uniform), ("90% on 100 keys", Pick::Hot), ("scan", Pick::Scan)];
    let of = |(name, pick)| Shape { rivals: &[], ..shape(format!("hit ratio, {name}"), GET).keys(150_000).pick(pick) };
    picks.map(|pick| of(pick).config("[cache]\nmax_memory = '8MiB'\nmax_age = '10m'")).into()
}
