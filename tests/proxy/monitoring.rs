//! The dashboard, the alerts and the docs agree with the metrics that exist, and with each other.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use nearcache::metrics::Metrics;

const ALERTS: &str = "deploy/monitoring/alerts.yaml";
const RUNBOOK: &str = "docs/runbook.md";
const REFERENCE: &str = "docs/metrics.md";

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).expect(path)
}

/// The words of a text that look like our metrics, less the prefix and a histogram's suffix.
fn named_metrics(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter_map(|word| word.strip_prefix("nearcache_")).filter(|name| !name.is_empty());
    let family = |name: &str| {
        let stem = ["_bucket", "_sum", "_count"].iter().find_map(|suffix| name.strip_suffix(suffix));
        stem.filter(|stem| stem.ends_with("_seconds")).unwrap_or(name).len()
    };
    names.map(|name| &name[..family(name)]).collect()
}

#[test]
fn nothing_names_a_metric_that_does_not_exist() {
    let existing = Metrics::default().names();
    let tests = "deploy/monitoring/alerts.test.yaml";
    for path in [ALERTS, tests, "deploy/monitoring/dashboard.json", RUNBOOK, REFERENCE, "docs/operations.md"] {
        let text = read(path);
        let named = named_metrics(&text);
        assert!(!named.is_empty(), "{path} names no metric");
        let unknown: Vec<_> = named.iter().filter(|&name| !existing.iter().any(|known| known == name)).collect();
        assert!(unknown.is_empty(), "{path} names metrics that do not exist: {unknown:?}");
    }
}

#[test]
fn every_metric_has_a_row_in_the_reference() {
    let reference = read(REFERENCE);
    let mut missing = Metrics::default().names();
    missing.retain(|name| !reference.contains(&format!("\n| `nearcache_{name}` |")));
    assert!(missing.is_empty(), "{REFERENCE} lacks {missing:?}");
}

#[test]
fn every_alert_links_to_its_own_entry_in_the_runbook_and_has_a_test() {
    let (alerts, runbook, tests) = (read(ALERTS), read(RUNBOOK), read("deploy/monitoring/alerts.test.yaml"));
    let rules: Vec<_> = alerts.split("- alert: ").skip(1).collect();
    assert!(!rules.is_empty());
    for rule in rules {
        let name = rule.lines().next().unwrap();
        assert!(rule.contains(&format!("runbook_url: {RUNBOOK}#{}\n", name.to_lowercase())), "{name} has no link");
        assert!(runbook.contains(&format!("\n## {name}\n")), "{name} has no entry");
        assert!(tests.contains(&format!("alertname=\"{name}\"")), "{name} has no test");
    }
}
