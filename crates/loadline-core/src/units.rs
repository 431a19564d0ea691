//! Rates, ratios, percentiles and durations: how they are typed by people and shown to them.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// A value that does not parse, with an example of one that does.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {expected}")]
pub struct UnitError {
    text: String,
    expected: &'static str,
}

impl UnitError {
    pub fn new(text: impl fmt::Display, expected: &'static str) -> Self {
        Self { text: text.to_string(), expected }
    }
}

/// Operations per second, or open sessions in an idle scenario. Always positive and finite.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Rate(f64);

impl Default for Rate {
    fn default() -> Self {
        Self::clamped(1.0)
    }
}

impl Rate {
    pub const MIN: Self = Self(0.001);
    pub const MAX: Self = Self(100_000_000.0);
    const EXPECTED: &str = "a rate between 0.001 and 100000000 per second, such as 50, 0.5 or 30/min";

    /// The nearest valid rate, for values that were computed rather than typed.
    pub const fn clamped(per_second: f64) -> Self {
        Self(per_second.max(Self::MIN.0).min(Self::MAX.0))
    }

    pub const fn get(self) -> f64 {
        self.0
    }

    pub fn times(self, factor: f64) -> Self {
        Self::clamped(self.0 * factor)
    }

    pub fn min(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    pub fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

impl TryFrom<f64> for Rate {
    type Error = UnitError;

    fn try_from(value: f64) -> Result<Self, UnitError> {
        if (Self::MIN.0..=Self::MAX.0).contains(&value) {
            Ok(Self(value))
        } else {
            Err(UnitError::new(value, Self::EXPECTED))
        }
    }
}

impl From<Rate> for f64 {
    fn from(rate: Rate) -> f64 {
        rate.0
    }
}

impl FromStr for Rate {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let invalid = || UnitError::new(text, Self::EXPECTED);
        let (count, per) = text.split_once('/').unwrap_or((text, "s"));
        let seconds = match per.trim() {
            "s" | "sec" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return Err(invalid()),
        };
        let count: f64 = count.trim().parse().map_err(|_| invalid())?;
        Self::try_from(count / seconds).map_err(|_| invalid())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&show_number(self.0))
    }
}

/// A share from 0 to 1, typed as a percentage.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ratio(f64);

impl Ratio {
    pub const fn percent(percent: f64) -> Self {
        Self((percent / 100.0).clamp(0.0, 1.0))
    }

    /// `None` when there is nothing to take a share of.
    pub fn of(part: u64, whole: u64) -> Option<Self> {
        (whole > 0).then(|| Self((part as f64 / whole as f64).min(1.0)))
    }

    pub const fn get(self) -> f64 {
        self.0
    }
}

impl FromStr for Ratio {
    type Err = UnitError;

    /// The `%` is required, because a bare `1` could mean 1% or 100%. Zero is the same either way.
    fn from_str(text: &str) -> Result<Self, UnitError> {
        let number = text.trim().strip_suffix('%').or((text.trim() == "0").then_some("0"));
        number
            .and_then(|number| number.trim().parse().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(Self::percent)
            .ok_or_else(|| UnitError::new(text, "a percentage from 0% to 100%, such as 1% or 0.1%"))
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&show_percent(self.0))
    }
}

/// A latency percentile, such as `p95` or `p99.9`.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Percentile(f64);

impl Percentile {
    pub const P10: Self = Self(10.0);
    pub const P50: Self = Self(50.0);
    pub const P90: Self = Self(90.0);
    pub const P95: Self = Self(95.0);
    pub const P98: Self = Self(98.0);
    pub const P99: Self = Self(99.0);
    pub const P99_9: Self = Self(99.9);
    pub const MAX: Self = Self(100.0);

    /// The nearest rank, counted from 1, among `count` sorted samples.
    pub fn rank(self, count: u64) -> u64 {
        ceil_exact(self.0 * count as f64 / 100.0).max(1)
    }

    /// The share of samples that lie above this percentile.
    pub fn tail(self) -> f64 {
        (100.0 - self.0) / 100.0
    }

    /// With fewer samples than this, the percentile is just the slowest one.
    pub fn samples_needed(self) -> u64 {
        if self == Self::MAX { 1 } else { ceil_exact(1.0 / self.tail()) }
    }
}

impl FromStr for Percentile {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text == "max" {
            return Ok(Self::MAX);
        }
        text.strip_prefix('p')
            .and_then(|number| number.parse().ok())
            .filter(|&percent| percent > 0.0 && percent <= 100.0)
            .map(Self)
            .ok_or_else(|| UnitError::new(text, "a percentile, such as p50, p95, p99.9 or max"))
    }
}

impl fmt::Display for Percentile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::MAX { f.pad("max") } else { f.pad(&format!("p{}", self.0)) }
    }
}

/// Rounds up, except for the binary error in a product of decimals: 1.1 × 100 is 110, not 111.
pub fn ceil_exact(value: f64) -> u64 {
    (value * (1.0 - 1e-12)).ceil() as u64
}

/// The longest duration that any setting takes.
pub const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Parses `250ms`, `1.5s`, `1m30s` or `2h`. A bare number is refused, since tools disagree on its unit.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    if text.trim() == "0" {
        return Ok(Duration::ZERO);
    }
    text.trim()
        .parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok())
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| UnitError::new(text, "a duration with a unit, such as 250ms, 30s or 5m, of at most 720h"))
}

pub fn parse_positive_duration(text: &str) -> Result<Duration, UnitError> {
    Some(parse_duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| UnitError::new(text, "a duration above zero, such as 250ms, 30s or 5m"))
}

/// The largest size that any setting takes, far below where sums of sizes overflow.
const MAX_BYTES: u64 = 1 << 50;

/// Parses `512`, `64KiB`, `512m` or `2GB`. Every unit is a power of 1024, as Docker has them.
pub fn parse_bytes(text: &str) -> Result<u64, UnitError> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| matches!(unit.strip_prefix(prefix), Some("" | "b" | "i" | "ib")));
    let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power as i32));
    bytes
        .filter(|bytes| (1.0..=MAX_BYTES as f64).contains(bytes))
        .map(|bytes| bytes as u64)
        .ok_or_else(|| UnitError::new(text, "a size, such as 64KiB, 512MiB or 2GiB, of at most 1024TiB"))
}

pub fn to_millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

/// For `#[serde(with)]`: a duration as fractional milliseconds.
pub mod millis {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use std::time::Duration;

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(super::to_millis(*duration))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(deserializer)? / 1e3).map_err(D::Error::custom)
    }
}

/// Three significant digits or the whole number, with thousands separators: `0.25`, `49.5`, `19,872`.
pub fn show_number(value: f64) -> String {
    if value < 0.0 {
        return format!("-{}", show_number(-value));
    }
    if value >= 99.95 {
        return show_count(value.round() as u64);
    }
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).min(9.0) as usize } else { 1 };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", show_count(count), if count == 1 { "" } else { "s" })
}

pub fn show_count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", show_count(count / 1000), count % 1000),
    }
}

pub fn show_percent(fraction: f64) -> String {
    format!("{}%", show_number(fraction * 100.0))
}

pub fn show_millis(millis: f64) -> String {
    let seconds = millis / 1e3;
    match seconds {
        ..0.9995 => format!("{} ms", show_number(millis)),
        ..120.0 => format!("{} s", show_number(seconds)),
        ..7200.0 => format!("{} min", show_number(seconds / 60.0)),
        _ => format!("{} h", show_number(seconds / 3600.0)),
    }
}

pub fn show_duration(duration: Duration) -> String {
    show_millis(to_millis(duration))
}

pub fn show_bytes(bytes: f64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.abs().log2() / 10.0).clamp(0.0, 4.0) as usize;
    format!("{} {}", show_number(bytes / 1024f64.powi(power as i32)), units[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_take_fractions_and_periods() {
        for (text, rate) in [("50", 50.0), ("0.2", 0.2), ("10/s", 10.0), ("30/min", 0.5), ("7200/h", 2.0)] {
            assert_eq!(text.parse::<Rate>().unwrap().get(), rate);
        }
        for text in ["0", "-1", "NaN", "inf", "1e12", "fast", "1,000", "5/day", ""] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn ratios_need_their_percent_sign() {
        assert_eq!("0.5%".parse(), Ok(Ratio::percent(0.5)));
        assert_eq!("0".parse(), Ok(Ratio::percent(0.0)));
        for text in ["1", "0.01", "101%", "-1%", "NaN%"] {
            assert!(text.parse::<Ratio>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(parse_duration("0.25ms"), Ok(Duration::from_micros(250)));
        for text in ["10", "-1s", "soon", "9999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_positive_duration("0s").is_err());
    }

    #[test]
    fn sizes_are_binary() {
        assert_eq!(
            ["512", "64KiB", "512m", "1.5 GB"].map(|text| parse_bytes(text).unwrap()),
            [512, 64 << 10, 512 << 20, 3 << 29]
        );
        assert!(
            ["", "0", "-1m", "big", "1q", "1222222222222222222222222222.5m"]
                .iter()
                .all(|text| parse_bytes(text).is_err())
        );
    }

    #[test]
    fn ranks_are_nearest_rank() {
        assert_eq!(Percentile::P95.rank(20), 19);
        assert_eq!(Percentile::P95.rank(21), 20);
        assert_eq!(Percentile::P99_9.rank(1000), 999);
        assert_eq!(
            [Percentile::P90, Percentile::P95, Percentile::P99_9].map(Percentile::samples_needed),
            [10, 20, 1000]
        );
    }

    #[test]
    fn numbers_show_three_digits() {
        let shown = [0.0, 0.25, 10.0, 49.54, 99.96, 19872.4, -1.5].map(show_number);
        assert_eq!(shown, ["0", "0.25", "10", "49.5", "100", "19,872", "-1.5"]);
        assert_eq!([0.087, 999.9, 1900.0, 1.8e6].map(show_millis), ["0.087 ms", "1 s", "1.9 s", "30 min"]);
        assert_eq!([0.0, 1536.0, 3.0 * 1048576.0].map(show_bytes), ["0 B", "1.5 KiB", "3 MiB"]);
    }
}
