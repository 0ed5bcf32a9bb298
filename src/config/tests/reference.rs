//! Holds config/nearcache.toml to the types, in both directions.
//! The types' keys are learned from the error for an unknown key, which lists the known ones.

use std::collections::BTreeSet;

use config::{File, FileFormat, Map, Value, ValueKind};

use super::{assert_is_default, load, refusal};
use crate::config::{Config, Rule};

const REFERENCE: &str = include_str!("../../../config/nearcache.toml");

/// The reference with its examples in force.
fn uncommented() -> config::Config {
    let is_setting = |line: &&str| {
        line.starts_with('[') || line.split_once(" = ").is_some_and(|(key, _)| !key.contains(char::is_whitespace))
    };
    let lines = REFERENCE.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    parse(&lines.collect::<Vec<_>>().join("\n"))
}

fn parse(text: &str) -> config::Config {
    config::Config::builder().add_source(File::from_str(text, FileFormat::Toml)).build().unwrap()
}

fn listed_keys(path: &str, value: Value) -> BTreeSet<String> {
    let within = |table: Map<String, Value>| {
        table.into_iter().flat_map(|(key, value)| listed_keys(&format!("{path}.{key}"), value)).collect()
    };
    match value.kind {
        ValueKind::Table(table) => within(table),
        ValueKind::Array(mut rules) if path == ".rule" => listed_keys(path, rules.remove(0)),
        _ => [path.to_owned()].into(),
    }
}

fn known_keys(path: &str) -> BTreeSet<String> {
    let probe = match path.strip_prefix(".rule") {
        Some(rest) => format!("[[rule]]\n{} = 0", &format!("{rest}.probe")[1..]),
        None => format!("{} = 0", &format!("{path}.probe")[1..]),
    };
    let error = refusal(&probe, &[]);
    let Some((_, expected)) = error.split_once("unknown field `probe`, expected") else { return [path.into()].into() };
    let names = expected.split(" for key ").next().unwrap().split('`').skip(1).step_by(2);
    names.flat_map(|name| known_keys(&format!("{path}.{name}"))).collect()
}

#[test]
fn the_reference_lists_every_key_and_no_other() {
    assert_eq!(listed_keys("", uncommented().cache), known_keys(""));
}

#[test]
fn the_reference_states_the_defaults() {
    assert_is_default(&load(REFERENCE, &[]));
}

#[test]
fn the_examples_in_the_reference_are_valid_values() {
    uncommented().try_deserialize::<Config>().unwrap();
}

#[test]
fn the_example_rule_states_the_defaults_of_a_rule() {
    let example = uncommented().try_deserialize::<Config>().unwrap().rules.remove(0);
    let bare = load(&format!("[[rule]]\nmatch = '{}'", example.pattern), &[]).rules.remove(0);
    assert_eq!(bare, Rule::new(example.pattern.clone()));
    assert_eq!(bare, Rule { consistency: None, fallback: None, allow: None, origin: None, ..example });
}
