//! Patterns, as tables of keys that match and keys that don't.
//! The odd cases are those of Redis's KEYS.

use crate::config::Pattern;

#[track_caller]
fn assert_matches(pattern: &Pattern, matching: &[&str], others: &[&str]) {
    for key in matching.iter().chain(others) {
        assert_eq!(pattern.matches(key.as_bytes()), matching.contains(key), "{pattern} on {key:?}");
    }
}

#[test]
fn a_glob_matches_what_keys_would_list() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        ("*", &["", "a"], &[]),
        ("user", &["user"], &["use", "users", "User"]),
        ("a*", &["a", "ab"], &["", "ba"]),
        ("*a*bc", &["abc", "xabbc", "abcbc"], &["abcb", "bc"]),
        ("a?c", &["abc", "a\nc"], &["ac", "aéc"]),
        ("[a-cx]", &["b", "x"], &["d", "-", ""]),
        ("[c-a]", &["b"], &["d"]),
        ("[^a]", &["b", "^"], &["a", ""]),
        ("[!a]", &["!", "a"], &["b"]),
        (r"[\]]", &["]"], &["\\"]),
        ("[]a", &[], &["a", "]a"]),
        ("[a-]]", &["]", "_", "a"], &["-"]),
        (r"\*\a", &["*a"], &["ba"]),
    ];
    for (glob, matching, others) in cases {
        assert_matches(&Pattern::new(glob).unwrap(), matching, others);
    }
    assert!(Pattern::new("??\0*").unwrap().matches(b"\xff\xfe\0"));
}

#[test]
fn a_name_stands_for_a_part_that_is_not_empty() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        ("user:<id>", &["user:1", "user:1:name"], &["user:"]),
        ("<a>:<b>:x", &["1:2:x", "::::x"], &[":2:x", "1::x"]),
        (r"\<id>[<]", &["<id><"], &["1<"]),
    ];
    for (pattern, matching, others) in cases {
        assert_matches(&Pattern::new(pattern).unwrap(), matching, others);
    }
}

#[test]
fn a_slip_in_a_rules_pattern_is_refused() {
    for text in ["", "user:<id", "user:<>", "user:<a b>", "<id>:<id>", "user:[0-9", "user\\"] {
        assert!(Pattern::new(text).is_err(), "{text}");
    }
}

#[test]
fn many_stars_neither_stall_nor_overflow_the_stack() {
    let pattern = Pattern::new(&("*a".repeat(50_000) + "b")).unwrap();
    assert!(!pattern.matches(&[b'a'; 50_100]));
}
