//! Figures, as people read them.

use bytesize::ByteSize;

pub fn shown(value: Option<f64>, unit: fn(f64) -> String) -> String {
    value.map_or("–".into(), unit)
}

pub fn percent(ratio: f64) -> String {
    format!("{}%", (1000.0 * ratio).round() / 10.0)
}

pub fn count(value: f64) -> String {
    scaled(value, &[(1e6, "M"), (1e3, "k"), (1.0, "")])
}

pub fn seconds(value: f64) -> String {
    if value == 0.0 { "0".into() } else { scaled(value, &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")]) }
}

pub fn bytes(value: f64) -> String {
    ByteSize(value as u64).to_string().replace(".0 ", " ")
}

/// In the largest of the units that it reaches, with a decimal below 100.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, name) = units.iter().find(|(size, _)| value >= size * 0.9995).unwrap_or(&units[units.len() - 1]);
    let precision = if value / size < 100.0 { 10.0 } else { 1.0 };
    format!("{}{name}", (value / size * precision).round() / precision)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_in_the_nearest_unit() {
        assert_eq!([0.0, 0.26, 999.4, 999.6, 12_340.0, 2e6].map(count), ["0", "0.3", "999", "1k", "12.3k", "2M"]);
        assert_eq!([0.0, 1.754e-4, 0.0025, 5.0].map(seconds), ["0", "175 µs", "2.5 ms", "5 s"]);
        assert_eq!([0.0, 0.9734, 1.0].map(percent), ["0%", "97.3%", "100%"]);
        assert_eq!([1536.0, 67_108_864.0].map(bytes), ["1.5 KiB", "64 MiB"]);
    }
}
