//! The status page: one HTML document without scripts, which reloads itself. `html!` escapes all that it is given.

mod chart;
mod findings;
mod tables;
mod units;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use humantime_serde::re::humantime::format_duration;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::chart::Line;
use self::units::{bytes, count, percent, seconds, shown};
use super::history::History;
use crate::config::Config;
use crate::engine::{NodeReport, Notable, Shared};
use crate::metrics::Metrics;

const STYLE: &str = include_str!("page/style.css");
/// Reads a second below which a key is not worth a row.
const LUKEWARM: f64 = 0.5;
const RELOAD_SECONDS: u32 = 4;

pub struct Status<'a> {
    config: Arc<Config>,
    metrics: &'a Metrics,
    history: &'a History,
    uptime: Duration,
    is_ready: bool,
    is_caching: bool,
    caching_off: BTreeSet<&'static str>,
    curve: [(f64, Option<f64>); 5],
    nodes: Vec<NodeReport>,
    hot: Vec<Notable>,
    big: Vec<Notable>,
    shows_names: bool,
}

impl<'a> Status<'a> {
    /// Copies what the page needs, so that it is drawn without the engine's lock.
    pub fn gather(shared: &'a Shared, history: &'a History, is_ready: bool, shows_names: bool) -> Self {
        let mut engine = shared.lock();
        engine.publish();
        let (is_caching, caching_off) = engine.caching();
        Self {
            config: engine.config().clone(),
            metrics: &shared.metrics,
            history,
            uptime: Duration::from_secs(engine.now().since(history.started).as_secs()),
            is_ready,
            is_caching,
            caching_off,
            curve: engine.capacity_curve(),
            nodes: engine.nodes(),
            hot: engine.hot_keys().into_iter().take_while(|row| row.amount >= LUKEWARM).collect(),
            big: engine.big_keys(),
            shows_names,
        }
    }

    pub fn render(&self, is_paused: bool) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if !is_paused { meta http-equiv="refresh" content=(RELOAD_SECONDS); }
                    link rel="icon" href="data:,";
                    title { "nearcache status" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header {
                        h1 { "nearcache" }
                        p {
                            (env!("CARGO_PKG_VERSION")) " · " (self.config.upstream.url)
                            " · up " (format_duration(self.uptime))
                        }
                        nav {
                            @if is_paused { a href="?" { "Resume" } } @else { a href="?paused" { "Pause" } }
                            a href="metrics" { "Metrics" }
                        }
                    }
                    main {
                        (self.findings())
                        (self.trends())
                        (self.capacity())
                        (self.node_table())
                        (self.key_tables())
                    }
                }
            }
        }
    }

    fn trends(&self) -> Markup {
        let (history, recent) = (self.history, self.history.recent());
        let line = |name, value| Line { name, value };
        html! {
            section #hit-ratio {
                h2 { "Hit ratio" }
                p.figure {
                    b { (shown(recent.hit_ratio(), percent)) }
                    (shown(recent.invalidations(), count)) " invalidations/s"
                }
                (chart::trend(history, &[line("of cacheable reads", |step| step.hit_ratio())], Some(1.0), percent))
            }
            section #rate {
                h2 { "Commands a second" }
                p.figure {
                    b { (shown(recent.commands(), count)) }
                    "from " (count(self.metrics.connections.get() as f64)) " clients"
                }
                @let lines = [line("from clients", |step| step.commands()), line("to Redis", |step| step.sent())];
                (chart::trend(history, &lines, None, count))
            }
            section #latency {
                h2 { "Latency of Redis" }
                p.figure {
                    b { (shown(recent.latency(0.5), seconds)) }
                    "median; " (shown(recent.waiting_ratio(), percent)) " wait for proof"
                }
                @let lines = [line("median", |step| step.latency(0.5)), line("p99", |step| step.latency(0.99))];
                (chart::trend(history, &lines, None, seconds))
            }
        }
    }

    fn capacity(&self) -> Markup {
        let max_memory = self.config.cache.max_memory as f64;
        html! {
            section #capacity {
                h2 { "Estimated hit ratio by max_memory" }
                (chart::curve(&self.curve, max_memory))
                p.note {
                    (bytes(self.metrics.cache_bytes.get() as f64)) " of " (bytes(max_memory)) " used by "
                    (count(self.metrics.cache_entries.get() as f64)) " entries"
                }
            }
        }
    }
}
