//! What loading refuses.
//! Each error must name what the operator has to change.

use super::{load_with, refusal};
use crate::config::{Config, Flags};

#[track_caller]
fn assert_files_are_refused(cases: &[(&str, &str)]) {
    for (text, cause) in cases {
        let error = refusal(text, &[]);
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn an_unknown_key_is_named() {
    assert_files_are_refused(&[
        ("wrokers = 1", "`wrokers`"),
        ("[cahce]", "`cahce`"),
        ("cache.max_memroy = '1MiB'", "`max_memroy`"),
        ("upstream.tls.verfy = false", "`verfy`"),
        ("[[rule]]\nmatch = 'a'\ncahce = false", "`cahce`"),
        ("[[rules]]\nmatch = 'a'", "`rules`"),
    ]);
}

#[test]
fn a_bad_value_names_its_key() {
    for setting in [
        "workers = 'many'",
        "workers = -1",
        "listen.mode = 'sentinel'",
        "listen.addresses = ['6380']",
        "listen.addresses = ['unix:']",
        "listen.password = ''",
        "listen.password = 1.50",
        "admin.address = '127.0.0.1'",
        "upstream.url = 'redis:6379'",
        "cache.max_memory = 'lots'",
        "cache.max_age = 'soon'",
        "cache.max_age = 30",
        "cache.max_age = '30'",
        "cache.consistency = 'eventual'",
        "log.level = 'loud'",
        "log.level = ''",
    ] {
        assert_files_are_refused(&[(setting, &format!("`{}", setting.split(' ').next().unwrap()))]);
    }
}

#[test]
fn the_sidecar_cannot_be_its_own_upstream() {
    assert_files_are_refused(&[
        ("upstream.url = 'redis://127.0.0.1:6380'", "own `listen.addresses`"),
        ("upstream.url = 'redis://localhost'\nlisten.addresses = ['127.0.0.1:6379']", "own `listen.addresses`"),
    ]);
}

#[test]
fn a_bad_choice_lists_the_good_ones() {
    assert_files_are_refused(&[
        ("cache.consistency = 'eventual'", "`strict`, `coordinated`, `bounded`"),
        ("listen.mode = 'sentinel'", "`standalone` or `cluster`"),
        ("log.format = 'JSON'", "`text` or `json`"),
    ]);
}

#[test]
fn a_zero_or_absurd_value_names_its_key() {
    for setting in [
        "workers = 0",
        "workers = 6380",
        "listen.addresses = []",
        "upstream.connect_timeout = '0s'",
        "upstream.timeout = '10y'",
        "cache.max_memory = 64",
        "cache.max_memory = '99999999999999999999EiB'",
        "cache.max_value = 0",
        "cache.max_age = '0s'",
        "cache.max_staleness = '500m'",
        "limits.connections = 0",
        "limits.request = 0",
        "limits.output = 1",
        "limits.identities = 0",
    ] {
        assert_files_are_refused(&[(setting, &format!("`{}`", setting.split(' ').next().unwrap()))]);
    }
}

#[test]
fn settings_that_need_each_other_are_refused_alone() {
    assert_files_are_refused(&[
        ("upstream.sentinel_username = 'a'", "`upstream.sentinel_password`"),
        ("[upstream]\nurl = 'rediss://a'\ntls.cert_file = 'a.pem'", "`upstream.tls.key_file`"),
        ("upstream.tls.ca_file = 'ca.pem'", "rediss://"),
    ]);
}

#[test]
fn a_bad_rule_is_named() {
    assert_files_are_refused(&[
        ("[[rule]]\nmatch = 'a'\n[[rule]]\nmatch = 'user:<id'", "`user:<id`"),
        ("[[rule]]\nmatch = 'a'\n[[rule]]\nmatch = 'user:<id'", "rule[1]"),
        ("[[rule]]\ncache = false", "match"),
        ("[rule]\nmatch = 'a'", "[[rule]]"),
    ]);
}

#[test]
fn a_syntax_error_names_the_file_and_the_line() {
    assert_files_are_refused(&[("[cache]\nmax_age = 30s", "line 2"), ("[cache", ".conf")]);
}

#[test]
fn a_missing_file_is_named() {
    let path = tempfile::tempdir().unwrap().path().join("absent.toml");
    let error = Config::load(&Flags { config: Some(path), ..Flags::default() }, []).unwrap_err();
    assert!(error.to_string().contains("absent.toml"), "{error}");
}

#[test]
fn a_misspelt_or_bad_variable_is_named() {
    for (name, value) in [
        ("NEARCACHE_CACHE__MAX_MEMROY", "1MiB"),
        ("NEARCACHE_CAHCE__MAX_MEMORY", "1MiB"),
        ("NEARCACHE_CACHE_MAX_MEMORY", "1MiB"),
        ("NEARCACHE_UPSTREAM", "redis://a"),
        ("NEARCACHE_UPSTREAM__PORT", "6379"),
        ("NEARCACHE_UPSTREAM__SENTINEL_PORT", "26379"),
        ("NEARCACHE_RULE__0__MATCH", "a"),
        ("NEARCACHE_CACHE__", "1"),
        ("NEARCACHE_CACHE__MAX_AGE", "30"),
        ("NEARCACHE_LISTEN__PASSWORD", ""),
        ("NEARCACHE_WORKERS", "many"),
    ] {
        let error = refusal("", &[(name, value)]);
        assert!(error.starts_with(name), "{name}: {error}");
    }
}

#[test]
fn a_bad_flag_is_named() {
    let error = load_with("", &[], Flags { admin: Some("9380".into()), ..Flags::default() }).unwrap_err();
    assert!(error.to_string().starts_with("--admin"), "{error}");
}
