//! Passwords arrive intact from every source.
//! None comes out again in `Debug`, `Display` or an error.

use super::{file_holding, load, load_with, refusal};
use crate::config::{Credentials, Flags};

fn credentials(user: Option<&str>, password: &str) -> Option<Credentials> {
    Some(Credentials { user: user.map(Into::into), password: password.as_bytes().into() })
}

#[test]
fn a_password_from_a_variable_keeps_its_text() {
    for password in ["007", "true", "1.50", "a,b", " Padded "] {
        let config = load("", &[("NEARCACHE_LISTEN__PASSWORD", password)]);
        assert_eq!(config.listen.password.unwrap().expose(), password.as_bytes());
    }
}

#[test]
fn the_url_gives_the_credentials() {
    for (url, expected) in [
        ("redis://host", None),
        ("redis://:@host", None),
        ("redis://:secret@host", credentials(None, "secret")),
        ("redis://a%3Ab:p%40ss%25@host", credentials(Some("a:b"), "p@ss%")),
        ("redis://app:a/b+c#d?e@f:g,h=@host/1", credentials(Some("app"), "a/b+c#d?e@f:g,h=")),
        ("redis://nopass@host", credentials(Some("nopass"), "")),
    ] {
        assert_eq!(load("", &[("NEARCACHE_UPSTREAM__URL", url)]).upstream.credentials(), expected, "{url}");
    }
}

#[test]
fn a_password_file_loses_one_final_newline() {
    for (content, password) in [("a b", "a b"), ("a\n", "a"), ("a\r\n", "a"), (" a \n\n", " a \n")] {
        let file = file_holding(content);
        let path = file.path().to_str().unwrap();
        let env = [
            ("NEARCACHE_LISTEN__PASSWORD_FILE", path),
            ("NEARCACHE_UPSTREAM__PASSWORD_FILE", path),
            ("NEARCACHE_UPSTREAM__SENTINEL_PASSWORD_FILE", path),
        ];
        let config = load("[upstream]\nurl = 'redis+sentinel://app@host/main'\nsentinel_username = 'watcher'", &env);
        assert_eq!(config.listen.password.unwrap().expose(), password.as_bytes());
        assert_eq!(config.upstream.credentials(), credentials(Some("app"), password));
        assert_eq!(config.upstream.sentinel_credentials(), credentials(Some("watcher"), password));
    }
}

#[test]
fn a_password_file_that_is_empty_missing_or_doubled_is_refused() {
    let (empty, full) = (file_holding("\n"), file_holding("a"));
    for (text, key, path, cause) in [
        ("", "listen.password_file", empty.path(), "is empty"),
        ("", "listen.password_file", &empty.path().with_extension("absent"), "cannot read"),
        ("listen.password = 'a'", "listen.password_file", full.path(), "not both"),
        ("upstream.url = 'redis://:a@host'", "upstream.password_file", full.path(), "not both"),
        ("upstream.sentinel_password = 'a'", "upstream.sentinel_password_file", full.path(), "not both"),
    ] {
        let error = refusal(&format!("{text}\n{key} = {path:?}"), &[]);
        assert!(error.contains(key) && error.contains(cause), "{error}");
    }
}

#[test]
fn printed_settings_hold_no_password() {
    let flags = Flags { upstream: Some("redis://hunter2:hunter2@host".into()), ..Flags::default() };
    let text = "listen.password = 'hunter2'\nupstream.sentinel_password = 'hunter2'";
    let config = load_with(text, &[], flags.clone()).unwrap();
    let printed = format!("{flags:?} {config:?} {} {:?}", config.upstream.url, config.upstream.sentinel_credentials());
    assert!(!printed.contains("hunter2") && !printed.contains("104, 117"), "{printed}");
}

#[test]
fn errors_hold_no_password() {
    for text in [
        "upstream.url = 'redis://:hunter2@host:port'",
        "upstream.url = 'redis://app:hunter2'",
        "upstream.url = 'hunter2://host'",
        "upstream.url = 'redis://host/hunter2'",
        "upstream.url = 'redis://host?password=hunter2'",
        "upstream.url = ['redis://:hunter2@host']",
        "upstream.url = redis://:hunter2@host",
        "upstream.uri = 'redis://:hunter2@host'",
        "upstream = 'redis://:hunter2@host'",
        "listen.addresses = ['redis://:hunter2@host']",
        "listen.password = \"hunter2",
        "listen.password = hunter2",
        "listen.password = ['hunter2']",
        "listen.password = 'hunter2'\nlisten.password = 'hunter2'",
    ] {
        let error = refusal(text, &[]);
        assert!(!error.contains("hunter2"), "{error}");
    }
    for name in ["NEARCACHE_LISTEN__PASWORD", "NEARCACHE_UPSTREAM__URL", "NEARCACHE_UPSTREAM"] {
        let error = refusal("", &[(name, "hunter2")]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
