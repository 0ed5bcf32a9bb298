//! The file, variables and flags: their precedence, and the spellings that they accept.
//! What they refuse is in `errors`.

use std::time::Duration;

use clap::Parser;

use super::{assert_is_default, load, load_with};
use crate::config::{Config, Consistency, Flags};

fn addresses(config: &Config) -> Vec<String> {
    config.listen.addresses.iter().map(ToString::to_string).collect()
}

#[test]
fn no_source_is_required() {
    let config = Config::load(&Flags::default(), []).unwrap();
    assert_is_default(&config);
    assert!((1..=4).contains(&config.workers));
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let file = "workers = 5\n[listen]\naddresses = ['127.0.0.1:1', '127.0.0.1:2']\n[upstream]\ntimeout = '3s'";
    let env = [("NEARCACHE_WORKERS", "6"), ("NEARCACHE_LISTEN__ADDRESSES", "127.0.0.1:3")];
    assert_eq!(load(file, &[]).workers, 5);

    let config = load(file, &env);
    assert_eq!((config.workers, addresses(&config)), (6, vec!["127.0.0.1:3".into()]));

    let (listen, upstream) = (vec!["127.0.0.1:4".into()], Some("redis://flag".into()));
    let config = load_with(file, &env, Flags { workers: Some(7), listen, upstream, ..Flags::default() }).unwrap();
    assert_eq!((config.workers, addresses(&config)), (7, vec!["127.0.0.1:4".into()]));
    assert_eq!(config.upstream.url.to_string(), "redis://flag:6379");
    assert_eq!(config.upstream.timeout, Duration::from_secs(3));
}

#[test]
fn flags_work_after_a_subcommand() {
    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        flags: Flags,
        #[command(subcommand)]
        _command: Command,
    }
    #[derive(clap::Subcommand)]
    enum Command {
        Check,
    }
    let line = "nearcache check --listen [::1]:1 --listen unix:/a,b --admin localhost:2 --workers 3";
    let config = Config::load(&Arguments::parse_from(line.split(' ')).flags, []).unwrap();
    assert_eq!(addresses(&config), ["[::1]:1", "unix:/a,b"]);
    assert_eq!((config.admin.address.to_string(), config.workers), ("127.0.0.1:2".into(), 3));
}

#[test]
fn variables_set_lists_booleans_numbers_and_nested_keys() {
    let env = [
        ("NEARCACHE_LISTEN__ADDRESSES", "localhost:1, unix:/run/a.sock"),
        ("NEARCACHE_UPSTREAM__URL", "rediss://a,b"),
        ("NEARCACHE_UPSTREAM__TLS__VERIFY", "false"),
        ("NEARCACHE_LIMITS__CONNECTIONS", "10"),
        ("NEARCACHE_CACHE__MAX_MEMORY", "0"),
        ("NEARCACHE_CACHE__CONSISTENCY", "strict"),
    ];
    let config = load("", &env);
    assert_eq!(addresses(&config), ["127.0.0.1:1", "unix:/run/a.sock"]);
    assert_eq!((config.upstream.url.endpoints.len(), config.upstream.tls.verify), (2, false));
    assert_eq!(config.limits.connections, 10);
    assert_eq!((config.cache.max_memory, config.cache.consistency), (0, Consistency::Strict));
}

#[test]
fn variables_that_kubernetes_injects_for_a_service_change_nothing() {
    let links = [
        ("PORT", "tcp://10.0.0.1:6380"),
        ("SERVICE_HOST", "10.0.0.1"),
        ("SERVICE_PORT", "6380"),
        ("SERVICE_PORT_ADMIN", "9380"),
        ("PORT_6380_TCP", "tcp://10.0.0.1:6380"),
        ("PORT_6380_TCP_ADDR", "10.0.0.1"),
        ("PORT_6380_TCP_PORT", "6380"),
        ("PORT_6380_TCP_PROTO", "tcp"),
    ];
    for service in ["", "ADMIN_", "WORKERS_", "RULE_", "UPSTREAM_URL_", "CACHE__EU_", "_"] {
        for (suffix, value) in links {
            assert_is_default(&load("", &[(&format!("NEARCACHE_{service}{suffix}"), value)]));
        }
    }
}

#[test]
fn variables_of_other_programs_change_nothing() {
    assert_is_default(&load("", &[("NEARCACHE_VERSION", "1"), ("CACHE__MAX_AGE", "1s"), ("NEARCACHE", "1")]));
}

#[test]
fn a_file_may_have_a_byte_order_mark_and_crlf() {
    assert_eq!(load("\u{feff}workers = 9\r\n[cache]\r\nmax_age = '1m'\r\n", &[]).workers, 9);
}

#[test]
fn sizes_take_decimal_units_binary_units_or_bytes() {
    let sizes = [
        ("'64MB'", 64_000_000),
        ("'64mb'", 64_000_000),
        ("'64 MiB'", 64 << 20),
        ("'64Mi'", 64 << 20),
        ("'1.5GiB'", 3 << 29),
        ("1_000_000", 1_000_000),
        ("'1000000'", 1_000_000),
    ];
    for (text, bytes) in sizes {
        assert_eq!(load(&format!("cache.max_memory = {text}"), &[]).cache.max_memory, bytes, "{text}");
    }
}

#[test]
fn rules_keep_the_order_of_the_file() {
    let rules =
        load("[[rule]]\nmatch = 'B*'\ncache = false\n[[rule]]\nmatch = 'a*'\nconsistency = 'bounded'", &[]).rules;
    let seen: Vec<_> = rules.iter().map(|rule| (rule.pattern.to_string(), rule.cache, rule.consistency)).collect();
    assert_eq!(seen, [("B*".into(), false, None), ("a*".into(), true, Some(Consistency::Bounded))]);
}
