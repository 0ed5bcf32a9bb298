//! The forms of the upstream's URL.
//! Its credentials are in `secrets`.

use crate::config::{Endpoint, Url};

#[test]
fn every_form_of_url_is_understood() {
    for (text, canonical) in [
        ("redis://host", "redis://host:6379"),
        ("REDIS://host:1/\n", "redis://host:1"),
        ("valkey://my_host/0", "redis://my_host:6379"),
        ("valkeys://app:secret@10.0.0.1/3", "rediss://10.0.0.1:6379/3"),
        ("rediss://a:1, b,[::1]:3", "rediss://a:1,b:6379,[::1]:3"),
        ("redis+sentinel://a,b:2/main", "redis+sentinel://a:26379,b:2/main"),
        ("rediss+sentinel://:secret@[::1]/0/2", "rediss+sentinel://[::1]:26379/0/2"),
    ] {
        assert_eq!(text.parse::<Url>().unwrap().to_string(), canonical);
    }
}

#[test]
fn hosts_lose_their_brackets_and_names_their_escapes() {
    let url: Url = "rediss+sentinel://[::1]:1/my%2Fmaster/2".parse().unwrap();
    assert_eq!(url.endpoints, [Endpoint { host: "::1".into(), port: 1 }]);
    assert_eq!((url.tls, url.sentinel.as_deref(), url.database), (true, Some("my/master"), 2));
}

#[test]
fn a_malformed_url_is_refused_with_its_cause() {
    for (text, cause) in [
        ("host:6379", "redis://"),
        ("http://host", "scheme"),
        ("redis://", "host"),
        ("redis://a,,b", "host"),
        ("redis://a b", "host"),
        ("redis://::1", "brackets"),
        ("redis://host:0", "port"),
        ("redis://host:65536", "port"),
        ("redis://host/-1", "database"),
        ("redis://host/1/2", "database"),
        ("redis://host?ssl=true", "query"),
        ("redis+sentinel://host/", "master"),
    ] {
        let error = text.parse::<Url>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
