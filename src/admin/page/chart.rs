//! Charts, as inline SVG.

use std::fmt::Write;
use std::time::Duration;

use maud::{Markup, html};

use super::units::{bytes, percent, shown};
use crate::admin::history::{History, Period, SPAN};

/// The drawing's size, and the edges of the plot in it.
const VIEW: &str = "0 0 360 140";
const LEFT: f64 = 52.0;
const RIGHT: f64 = 354.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 120.0;
const CAPTIONS: f64 = 136.0;

pub struct Line {
    pub name: &'static str,
    pub value: fn(Period) -> Option<f64>,
}

/// The lines over the history's span, from 0 to `top` or else to a round number above them.
pub fn trend(history: &History, lines: &[Line], top: Option<f64>, unit: fn(f64) -> String) -> Markup {
    let values = lines.iter().flat_map(|line| history.steps().filter_map(|(_, step)| (line.value)(step)));
    let top = top.unwrap_or_else(|| round_up(values.fold(0.0, f64::max)));
    let points = |line: &Line| {
        let place = |(age, step): (Duration, Period)| {
            Some((RIGHT - (RIGHT - LEFT) * age.div_duration_f64(SPAN), height((line.value)(step)? / top)))
        };
        path(history.steps().map(place))
    };
    html! {
        svg viewBox=(VIEW) role="img" aria-label="The last minutes" {
            @for share in [0.0, 0.5, 1.0] {
                line.grid x1=(LEFT) x2=(RIGHT) y1=(height(share)) y2=(height(share)) {}
                text.end x=(LEFT - 6.0) y=(height(share) + 4.0) { (unit(top * share)) }
            }
            text x=(LEFT) y=(CAPTIONS) { (SPAN.as_secs() / 60) " min ago" }
            text.end x=(RIGHT) y=(CAPTIONS) { "now" }
            @for (index, line) in lines.iter().enumerate() { path class={ "series-" (index) } d=(points(line)) {} }
        }
        p.legend { @for (index, line) in lines.iter().enumerate() { span class={ "series-" (index) } { (line.name) } } }
    }
}

/// A column for each multiple of `max_memory`.
pub fn curve(curve: &[(f64, Option<f64>)], max_memory: f64) -> Markup {
    let pitch = RIGHT / curve.len() as f64;
    html! {
        svg viewBox=(VIEW) role="img" aria-label="Hit ratio by size" {
            @for (index, &(multiple, ratio)) in curve.iter().enumerate() {
                // The columns leave room for their figures above.
                @let (middle, top) = ((pitch * (index as f64 + 0.5)).round(), height(0.88 * ratio.unwrap_or(0.0)).round());
                g.current[multiple == 1.0] {
                    rect x=(middle - 22.0) y=(top) width="44" height=(BOTTOM - top) rx="2" {}
                    text.middle.value x=(middle) y=(top - 5.0) { (shown(ratio, percent)) }
                    text.middle x=(middle) y=(CAPTIONS) { (bytes(multiple * max_memory)) }
                }
            }
        }
    }
}

fn height(share: f64) -> f64 {
    BOTTOM - (BOTTOM - TOP) * share
}

/// A missing point leaves a gap, and one that stands alone is a dot.
fn path(points: impl Iterator<Item = Option<(f64, f64)>>) -> String {
    let (mut path, mut is_drawing) = (String::new(), false);
    for point in points {
        match point {
            Some((x, y)) if is_drawing => _ = write!(path, "L{x:.1} {y:.1}"),
            Some((x, y)) => _ = write!(path, "M{x:.1} {y:.1}h0"),
            None => {}
        }
        is_drawing = point.is_some();
    }
    path
}

/// To a number whose half is round too.
fn round_up(value: f64) -> f64 {
    if value <= 0.0 {
        return 1.0;
    }
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|digit| digit * power)
        .find(|&top| top >= value)
        .unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_where_there_is_no_value() {
        let points = [None, Some((1.0, 2.0)), Some((3.0, 4.0)), None, Some((5.0, 6.0))];
        assert_eq!(path(points.into_iter()), "M1.0 2.0h0L3.0 4.0M5.0 6.0h0");
    }

    #[test]
    fn the_top_of_an_axis_is_round_and_holds_every_value() {
        assert_eq!([0.0, 1.0, 41.0, 8001.0].map(round_up), [1.0, 1.0, 60.0, 10_000.0]);
    }
}
