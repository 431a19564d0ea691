//! Whether a series is rising, judged by its thirds so that noise and outliers do not decide.

/// The medians of a series' thirds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Trend {
    pub from: f64,
    pub middle: f64,
    pub to: f64,
    /// From the middle of the first third to the middle of the last.
    pub seconds: f64,
    /// The last third lies clear above the first, quartile against quartile, with the middle one between them.
    /// A step to a new level, a spike and noise all fail that.
    pub is_rising: bool,
}

impl Trend {
    /// Takes seconds and values, in order. `None` with fewer than nine.
    pub fn of(series: impl Iterator<Item = (f64, f64)>) -> Option<Self> {
        let series: Vec<_> = series.collect();
        let third = Some(series.len() / 3).filter(|third| *third >= 3)?;
        let parts: Vec<_> = series[series.len() - 3 * third..].chunks(third).collect();
        let [first, middle, last] = [0, 1, 2].map(|part| {
            let mut values: Vec<_> = parts[part].iter().map(|(_, value)| *value).collect();
            values.sort_by(f64::total_cmp);
            [values[third / 4], values[third / 2], values[third - 1 - third / 4]]
        });
        let even = (middle[1] - first[1]).min(last[1] - middle[1]) >= (last[1] - first[1]) / 6.0;
        // A handful of points can fall that way by chance, so they must clear the middle third too.
        let clear = if third >= 7 { first[2] < last[0] } else { first[2] < middle[0] && middle[2] < last[0] };
        let seconds = parts[2][third / 2].0 - parts[0][third / 2].0;
        Some(Self { from: first[1], middle: middle[1], to: last[1], seconds, is_rising: clear && even })
    }

    pub fn growth(self) -> f64 {
        self.to - self.from
    }

    pub fn per_second(self) -> f64 {
        self.growth() / self.seconds
    }
}
