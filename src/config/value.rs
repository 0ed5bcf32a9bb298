//! How single values are read, and the ranges that they must lie in.
//! The ranges are wide: they catch a zero or a wrong unit, not a poor choice.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use humantime_serde::re::humantime::format_duration;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// Reads a string through `FromStr`. The error is the type's own, so it decides whether to quote the text.
pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

pub(super) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    ByteSize::deserialize(deserializer).map(|size| size.as_u64())
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    humantime_serde::deserialize(deserializer)
        .map_err(|_| D::Error::custom(r#"expected a duration with a unit, such as "500ms" or "30s","#))
}

pub(super) fn count_within(key: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    within(key, value, range, |count| count)
}

pub(super) fn size_within(key: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    within(key, value, range, ByteSize)
}

pub(super) fn duration_within(key: &str, value: Duration, range: RangeInclusive<Duration>) -> Result<()> {
    within(key, value, range, format_duration)
}

fn within<T: Copy + Ord, S: Display>(key: &str, value: T, range: RangeInclusive<T>, show: fn(T) -> S) -> Result<()> {
    let (least, most) = (show(*range.start()), show(*range.end()));
    ensure!(range.contains(&value), "`{key}` is {}, but must be between {least} and {most}", show(value));
    Ok(())
}
