//! Long time series cut down to what a page can show. Every bucket keeps its extremes, so no peak is lost.

use std::ops::Range;

use super::chart::{ChartSeries, Stroke};

/// Runs of consecutive samples.
#[derive(Debug, Clone)]
pub struct Buckets {
    times: Vec<f64>,
    /// Each with whether it carries on the line of the one before.
    ranges: Vec<(Range<usize>, bool)>,
}

/// One series' lowest and highest point in each bucket, as time and value.
#[derive(Debug, Clone)]
pub struct Polyline(Vec<Option<[(f64, f64); 2]>>);

impl Buckets {
    /// Takes each sample's time and the unbroken stretch that it belongs to, in order. Lines break between
    /// stretches, unless there are more of them than `count`.
    pub fn new(samples: &[(f64, usize)], count: usize) -> Self {
        let size = samples.len().div_ceil(count).max(1);
        let mut stretches: Vec<_> = samples.chunk_by(|a, b| a.1 == b.1).map(<[_]>::len).collect();
        if stretches.len() > count {
            stretches = vec![samples.len()];
        }
        let (mut ranges, mut start) = (Vec::new(), 0);
        for length in stretches {
            let end = start + length;
            ranges.extend((start..end).step_by(size).map(|from| (from..end.min(from + size), from > start)));
            start = end;
        }
        Self { times: samples.iter().map(|(time, _)| *time).collect(), ranges }
    }

    /// `value` gives the sample at an index, where there is one.
    pub fn trace(&self, value: impl Fn(usize) -> Option<f64>) -> Polyline {
        let extremes = |(range, _): &(Range<usize>, bool)| {
            let mut points = range.clone().filter_map(|index| Some((self.times[index], value(index)?)));
            let first = points.next()?;
            Some(points.fold([first, first], |[low, high], point| {
                [if point.1 < low.1 { point } else { low }, if point.1 > high.1 { point } else { high }]
            }))
        };
        Polyline(self.ranges.iter().map(extremes).collect())
    }

    pub fn series(&self, name: &str, stroke: Stroke, trace: &Polyline) -> ChartSeries {
        let mut lines: Vec<Vec<_>> = Vec::new();
        for ((_, continues), extremes) in self.ranges.iter().zip(&trace.0) {
            if !continues {
                lines.push(Vec::new());
            }
            if let Some((line, &[low, high])) = lines.last_mut().zip(extremes.as_ref()) {
                line.extend(if low.0 <= high.0 { [low, high] } else { [high, low] });
            }
        }
        lines.iter_mut().for_each(Vec::dedup);
        ChartSeries { name: name.to_owned(), stroke, lines }
    }

    /// The indexes of each bucket's samples, with the time at its middle.
    pub fn spans(&self) -> impl Iterator<Item = (Range<usize>, f64)> {
        let middle = |range: &Range<usize>| f64::midpoint(self.times[range.start], self.times[range.end - 1]);
        self.ranges.iter().map(move |(range, _)| (range.clone(), middle(range)))
    }

    pub fn is_thinned(&self) -> bool {
        self.ranges.len() < self.times.len()
    }
}

impl Polyline {
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().flatten().flatten().map(|(_, value)| *value)
    }

    /// A bucket's value in words, or its range where it has one.
    pub fn describe(&self, bucket: usize, show: impl Fn(f64) -> String) -> Option<String> {
        let [low, high] = self.0[bucket]?.map(|(_, value)| show(value));
        Some(if low == high { low } else { format!("{low} – {high}") })
    }
}
