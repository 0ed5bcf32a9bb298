//! The tables of nodes, hot keys and big keys.

use maud::{Markup, html};

use super::Status;
use super::units::{bytes, count, percent, shown};
use crate::engine::{NodeState, Notable};

const ROWS: usize = 8;

impl Status<'_> {
    pub(super) fn node_table(&self) -> Markup {
        let recent = self.history.recent();
        html! {
            section #nodes .wide {
                h2 { "Nodes" }
                table {
                    tr {
                        th { "address" } th { "role" } th { "state" } th.number { "links" }
                        th.number { "in flight" } th.number { "commands/s" } th { "share" }
                    }
                    @for node in &self.nodes {
                        @let ((class, state), load) = (describe(&node.state), recent.sent_to(&node.address));
                        tr {
                            td { (node.address) }
                            td {
                                (if node.is_replica { "replica" } else { "master" })
                                @if let Some(slots) = node.slots { ", " (slots) " slots" }
                            }
                            td { span.state.(class) { (state) } }
                            td.number { (node.links) }
                            td.number { (node.in_flight) }
                            td.number { (shown(load, count)) }
                            td { (bar(load.unwrap_or(0.0), recent.sent().unwrap_or(0.0))) }
                        }
                    }
                }
            }
        }
    }

    pub(super) fn key_tables(&self) -> Markup {
        html! {
            section #hot .wide {
                h2 { "Hot keys" }
                table {
                    tr { th { "key" } th { "node" } th.number { "hit ratio" } th.number { "reads/s" } th {} }
                    @for row in self.hot.iter().take(ROWS) {
                        tr {
                            (self.name(row))
                            td { (row.shard) }
                            td.number { (percent(row.hit_ratio)) }
                            td.number { (count(row.amount)) }
                            td { (bar(row.amount, self.hot[0].amount)) }
                        }
                    }
                }
                @if self.hot.is_empty() { p.note { "No key is being read often." } }
                @if !self.shows_names {
                    p.note { "Key names show only at localhost, as through kubectl port-forward." }
                }
            }
            section #big {
                h2 { "Big keys" }
                table {
                    tr { th { "key" } th.number { "size" } }
                    @for row in self.big.iter().take(ROWS) {
                        tr {
                            (self.name(row))
                            td.number {
                                @if row.amount > self.config.cache.max_value as f64 {
                                    span.state.warn title="Above cache.max_value, so it is never cached" { "too big" } " "
                                }
                                (bytes(row.amount))
                            }
                        }
                    }
                }
                @if self.big.is_empty() { p.note { "No value of " (bytes(crate::hot::BIG as f64)) " or more has passed." } }
            }
        }
    }

    /// Written as redis-cli would, so that no byte is invisible or turns the text around.
    fn name(&self, row: &Notable) -> Markup {
        html! {
            td.key {
                @if row.login.database != 0 { span.note { "db " (row.login.database) " " } }
                @if self.shows_names {
                    @let name = row.key.escape_ascii().to_string();
                    code title=(name) { (name) }
                } @else {
                    span.note { "hidden" }
                }
            }
        }
    }
}

fn describe(state: &NodeState) -> (&'static str, &'static str) {
    match state {
        NodeState::Up => ("good", "up"),
        NodeState::WantsAuth => ("idle", "awaits a client's AUTH"),
        NodeState::Refused => ("bad", "login refused"),
        NodeState::Down(_) => ("bad", "down"),
        NodeState::Connecting => ("warn", "connecting"),
        NodeState::Unused => ("idle", "not in use"),
    }
}

fn bar(part: f64, whole: f64) -> Markup {
    let share = if whole > 0.0 { part / whole } else { 0.0 };
    html! { div.bar { div style=(format!("width:{:.0}%", 100.0 * share)) {} } }
}
