//! Where a value falls along one side of a chart, and which values get a label.

use loadline_core::units::show_bytes;

#[derive(Debug, Clone)]
pub struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0 to a round number at or above `max`.
    pub fn linear(max: f64, show: impl Fn(f64) -> String) -> Self {
        let max = usable(max);
        let step = round_step(max / 4.0);
        Self::stepped((max / step - 1e-9).ceil() * step, step, show)
    }

    pub fn bytes(max: f64) -> Self {
        let step = (usable(max) / 4.0).log2().ceil().exp2();
        Self::stepped((usable(max) / step).ceil() * step, step, show_bytes)
    }

    /// From 0 to `max` seconds exactly, marked as a clock would be.
    pub fn elapsed(max: f64) -> Self {
        let max = usable(max);
        let steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
        let step = steps.map(f64::from).into_iter().find(|step| max / step <= 6.0);
        let step = step.unwrap_or_else(|| round_step(max / 6.0 / 86_400.0).max(1.0) * 86_400.0);
        let (unit, name) = match step {
            ..60.0 => (1.0, "s"),
            ..3600.0 => (60.0, "min"),
            _ => (3600.0, "h"),
        };
        Self::stepped(max, step, |seconds| format!("{} {name}", seconds / unit))
    }

    /// Logarithmic where the values span so much that a linear axis would flatten the small ones.
    pub fn fitting(values: impl IntoIterator<Item = f64>, show: impl Fn(f64) -> String) -> Self {
        let positive = values.into_iter().filter(|value| *value > 0.0 && value.is_finite());
        let (min, max) = positive.fold((f64::MAX, 0.0), |(min, max), value| (value.min(min), value.max(max)));
        if max < 20.0 * min {
            return Self::linear(max, show);
        }
        let (low, high) = (1.0 / round_step(1.2 / min), round_step(max));
        let (first, last) = (low.log10().floor() as i32, high.log10().floor() as i32);
        let factors: &[f64] = if high / low <= 500.0 { &[1.0, 3.0] } else { &[1.0] };
        let decades = (first..=last).step_by((last - first) as usize / 7 + 1).map(|power| 10f64.powi(power));
        let ticks = decades.flat_map(|decade| factors.iter().map(move |factor| factor * decade));
        let ticks = ticks.filter(|value| (low..=high).contains(value));
        Self::logarithmic(low, high, ticks.map(|value| (value, show(value))).collect())
    }

    pub fn logarithmic(low: f64, high: f64, ticks: Vec<(f64, String)>) -> Self {
        Self { low, high, logarithmic: true, ticks }
    }

    fn stepped(high: f64, step: f64, show: impl Fn(f64) -> String) -> Self {
        let values = (0..=(high / step + 1e-9) as u32).map(|index| f64::from(index) * step);
        let ticks = values.map(|value| (value, if value == 0.0 { "0".to_owned() } else { show(value) })).collect();
        Self { low: 0.0, high, logarithmic: false, ticks }
    }

    /// From 0 to 100, with values outside the axis held at its ends.
    pub fn percent(&self, value: f64) -> f64 {
        let value = value.max(self.low).min(self.high);
        let share = match self.logarithmic {
            true => (value / self.low).ln() / (self.high / self.low).ln(),
            false => (value - self.low) / (self.high - self.low),
        };
        (share * 1e4).round() / 100.0
    }
}

/// An axis needs some length, even with nothing on it.
fn usable(max: f64) -> f64 {
    if max.is_normal() && max > 0.0 { max.min(1e300) } else { 1.0 }
}

/// The smallest of 1, 2, 2.5 or 5 times a power of ten that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 2.5, 5.0].map(|factor| factor * power).into_iter().find(|step| *step >= rough).unwrap_or(10.0 * power)
}
