//! The speed results in short: a table with one row for each shape, and a chart of the ratios to Predixy.

use maud::{Markup, html};

use crate::shape::Contender;
use crate::speed::{Comparison, Sample};
use crate::{print_header, print_row};

pub fn print(comparisons: &[Comparison]) {
    print_header(&[
        "shape",
        "CPU ns",
        "of twemproxy",
        "of Predixy",
        "with Redis: of Predixy",
        "with Redis: of direct",
        "throughput: of direct",
        "p50 µs",
        "p99 µs",
        "Redis commands each",
    ]);
    for shape in comparisons {
        let ratio = |rival, of| shape.ratio(rival, of).map_or_default(|ratio| format!("{ratio:.2}"));
        let figure = |of| shape.figure(Contender::Nearcache, of);
        print_row(&[
            shape.name.clone(),
            format!("{:.0}", figure(|sample: &Sample| sample.own_cpu)),
            ratio(Contender::Twemproxy, |sample: &Sample| sample.own_cpu),
            ratio(Contender::Predixy, |sample| sample.own_cpu),
            ratio(Contender::Predixy, |sample| sample.total_cpu),
            ratio(Contender::Redis, |sample| sample.total_cpu),
            ratio(Contender::Redis, |sample| sample.throughput),
            format!("{:.0}", figure(|sample| sample.median_us)),
            format!("{:.0}", figure(|sample| sample.p99_us)),
            format!("{:.2}", figure(|sample| sample.reaching_redis)),
        ]);
    }
}

/// An SVG with a bar for each shape that Predixy ran, the best first.
pub fn chart(comparisons: &[Comparison]) -> Markup {
    const LABELS: f64 = 320.0;
    const UNIT: f64 = 280.0;
    const ROW: usize = 15;
    const TOP: usize = 48;
    let ratio = |shape: &Comparison| shape.ratio(Contender::Predixy, |sample| sample.total_cpu);
    let mut bars: Vec<_> = comparisons.iter().filter_map(|shape| Some((ratio(shape)?, &shape.name))).collect();
    bars.sort_by(|a, b| a.0.total_cmp(&b.0));
    let x = |ratio: f64| (LABELS + UNIT * ratio).round();
    let (width, height) = (x(bars.last().map_or(1.0, |bar| bar.0.max(1.0))) + 50.0, TOP + ROW * bars.len() + 10);
    html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) font-family="sans-serif" font-size="11" {
            rect width="100%" height="100%" fill="white" {}
            text x="10" y="18" font-size="14" { "CPU per command of nearcache and Redis, over that of Predixy and Redis" }
            @for mark in [0.5, 1.0] {
                text x=(x(mark)) y=(TOP - 8) text-anchor="middle" { (mark) }
                line x1=(x(mark)) x2=(x(mark)) y1=(TOP - 4) y2=(height - 6) stroke="#bbb" {}
            }
            @for (row, &(ratio, name)) in bars.iter().enumerate() {
                @let top = TOP + ROW * row;
                @let colour = if ratio <= 0.5 { "#1b7837" } else if ratio <= 1.0 { "#4393c3" } else { "#d6604d" };
                text x=(LABELS - 6.0) y=(top + 10) text-anchor="end" { (name) }
                rect x=(LABELS) y=(top + 1) width=(x(ratio) - LABELS) height=(ROW - 4) fill=(colour) {}
                text x=(x(ratio) + 4.0) y=(top + 10) { (format!("{ratio:.2}")) }
            }
        }
    }
}
