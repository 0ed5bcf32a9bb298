//! What an operator sees and does: metrics, health, logs, the NEARCACHE commands and `nearcache check`.

use std::net::TcpListener;

use crate::rig::Rig;
use crate::support::{Launch, NO_TIMERS, Port, Redis, assert_error, eventually};

#[test]
fn metrics_and_stats_count_what_happened() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SETRANGE k 999 x");
    let mut client = rig.client();
    client.run(&["GET k"; 10].join(";"));
    let counts = ["hits", "misses", "coalesced", "backfills", "invalidations"];
    let stats = client.call("NEARCACHE STATS");
    assert_eq!(counts.map(|name| rig.proxy.metric(&format!("{name}_total"))), [8, 2, 0, 1, 0]);
    assert_eq!(counts.map(|name| stats.field(name).unwrap()), ["8", "2", "0", "1", "0"]);
    assert_eq!(stats.field("caching").as_deref(), Some("on"));
    assert_eq!(rig.proxy.metric(r#"backfills_total{tier="local"}"#), 1);
    assert_eq!(rig.proxy.metric("commands_total"), 11);

    eventually("the entry is counted", || rig.proxy.metric("cache_entries") == 1);
    let (stats, bytes) = (client.call("NEARCACHE STATS"), rig.proxy.metric("cache_bytes"));
    assert!((1000..3000).contains(&bytes), "{bytes}");
    assert_eq!(["cache_entries", "cache_bytes"].map(|name| stats.field(name).unwrap()), ["1", &bytes.to_string()]);

    rig.redis.run("DEL k");
    eventually("the invalidation is counted", || rig.proxy.metric("invalidations_total") == 1);
    eventually("the cache is empty", || rig.proxy.metric("cache_entries") + rig.proxy.metric("cache_bytes") == 0);
}

#[test]
fn metrics_show_connections_the_upstream_and_waits_for_proof() {
    let rig = Rig::at_level("strict");
    let mut clients = [rig.reader_of("k"), rig.client()];
    clients[1].run("SUBSCRIBE c");
    let metric = |name| rig.proxy.metric(name);
    eventually("both clients are counted", || metric("connections") == 2);
    assert_eq!(["upstream_up", "caching_enabled", "caching_off", "upstream_errors_total"].map(metric), [1, 1, 0, 0]);
    assert_eq!(metric("cache_max_bytes"), 64 << 20);
    let positive = [
        "proof_waits_total",
        "upstream_latency_seconds_count",
        "upstream_commands_total",
        "connections_accepted_total",
        r#"upstream_connections{kind="link"}"#,
        r#"upstream_connections{kind="pinned"}"#,
    ];
    for name in positive {
        assert!(metric(name) > 0, "{name}");
    }
    drop(clients);
    eventually("no client is counted", || metric("connections") == 0);
}

#[test]
fn every_metric_is_prefixed_typed_and_named_by_its_kind() {
    let rig = Rig::start("");
    let (status, page) = rig.proxy.http("/metrics");
    assert_eq!(status, 200);
    let types: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    for (name, kind) in &types {
        assert!(name.starts_with("nearcache_") && name.ends_with("_total") == (*kind == "counter"), "{name} {kind}");
    }
    let fixed = "hits_total misses_total coalesced_total backfills_total invalidations_total cache_bytes cache_entries";
    for name in fixed.split(' ') {
        assert!(types.iter().any(|(found, _)| found.strip_prefix("nearcache_") == Some(name)), "no {name}");
    }
}

#[test]
fn the_admin_address_serves_health_and_nothing_unknown() {
    let rig = Rig::start("");
    assert_eq!(["/healthz", "/readyz", "/nosuch"].map(|path| rig.proxy.http(path).0), [200, 200, 404]);
}

#[test]
fn purge_empties_the_local_tier_for_every_client_and_leaves_redis_alone() {
    let rig = Rig::start(NO_TIMERS);
    let mut reader = rig.reader_of("k");
    assert_eq!(rig.client().call("nearcache purge").raw(), b"+OK\r\n");
    assert_eq!(rig.reaching_redis(&mut reader, "GET k", 1), 1);
    assert_eq!(rig.proxy.warm(&mut reader, "GET k"), "old");
}

#[test]
fn help_lists_the_subcommands_and_mistakes_are_errors() {
    let rig = Rig::start("");
    let mut client = rig.client();
    let help = client.call("NEARCACHE HELP").items();
    for name in ["STATS", "PURGE", "HELP"] {
        assert!(help.iter().any(|line| line.text().starts_with(name)), "{name} is not in {help:?}");
    }
    for mistake in ["NEARCACHE", "NEARCACHE NOSUCH", "NEARCACHE STATS now"] {
        assert_error(client.call(mistake), "ERR");
    }
    assert_error(client.call(["NEARCACHE", "a\r\n+OK"]), "ERR");
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn json_logs_are_one_object_a_line() {
    let upstream = Port::reserve();
    let proxy = Launch::new("").env("NEARCACHE_LOG__FORMAT", "json").spawn(&upstream.url());
    proxy.process.await_log(&upstream.to_string());
    let log = proxy.process.log();
    for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        assert!(line.starts_with('{') && line.ends_with("}\n") && line.contains(r#""level":"#), "{line}");
    }
}

#[test]
fn ordinary_traffic_logs_no_warning() {
    let rig = Rig::start("[log]\nlevel = 'warn'");
    rig.reader_of("k").run("SET k new; BLPOP q 0.002; SELECT 1; WATCH k; MULTI; GET k; EXEC; SUBSCRIBE c");
    eventually("the client has left", || rig.proxy.metric("connections") == 0);
    assert_eq!(rig.proxy.process.log(), "");
}

#[test]
fn the_variables_that_kubernetes_injects_do_no_harm() {
    let redis = Redis::start();
    let address = redis.port.to_string();
    let launch = Launch::new("").env("NEARCACHE_PORT", &format!("tcp://{address}"));
    let launch = launch.env("NEARCACHE_SERVICE_HOST", "127.0.0.1").env("NEARCACHE_PORT_6380_TCP_PROTO", "tcp");
    assert_eq!(launch.start(&redis.port.url()).client().call("SET k v"), "OK");
}

#[test]
fn check_accepts_the_reference_file_without_a_server() {
    let launch = Launch::new(include_str!("../../config/nearcache.toml")).args(&["check"]);
    let (succeeded, said) = launch.finish(&format!("redis://:url-secret@{}", Port::reserve()));
    assert!(succeeded && !said.contains("url-secret"), "{said}");
}

#[test]
fn check_and_the_proxy_refuse_bad_settings_and_name_the_cause() {
    let upstream = Port::reserve();
    let cases = [
        ("[cache]\nmax_memroy = '1MiB'", "max_memroy"),
        ("[cache]\nmax_age = 'soon'", "max_age"),
        ("[[rule]]\nmatch = 'a'\nconsistency = 'loose'", "loose"),
        ("[listen]\npassword_file = 'absent'", "absent"),
    ];
    for (config, cause) in cases {
        for args in [&["check"][..], &[]] {
            let (succeeded, said) = Launch::new(config).args(args).finish(&upstream.url());
            assert!(!succeeded && said.contains(cause) && !said.contains("panicked"), "{said}");
        }
    }
}

#[test]
fn an_address_in_use_is_named_and_ends_the_proxy() {
    let (upstream, taken) = (Port::reserve(), Port::reserve());
    let _listener = TcpListener::bind(taken.address()).unwrap();
    let (succeeded, said) = Launch::new("").args(&["--listen", &taken.to_string()]).finish(&upstream.url());
    assert!(!succeeded && said.contains(&taken.to_string()), "{said}");
}
