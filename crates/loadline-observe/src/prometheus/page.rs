//! One scraped page. Only the lines that someone asks for are parsed, since a page can hold megabytes.

use jiff::Timestamp;
use prometheus_parse::{Labels, Scrape, Value};

#[derive(Debug)]
pub(crate) struct Page {
    pub text: String,
    /// Stands in for the timestamp of a line that has none.
    pub scraped_at: Timestamp,
}

#[derive(Debug, Clone)]
pub(crate) struct Series {
    pub metric: String,
    pub labels: Labels,
    pub value: f64,
    pub at_seconds: f64,
}

impl Series {
    /// An absent label and an empty one are the same thing.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).unwrap_or_default()
    }
}

impl Page {
    pub fn series(&self, metrics: &[&str]) -> Vec<Series> {
        // With no TYPE lines, the parser leaves buckets and quantiles as the plain series that selectors name.
        let lines = self.text.lines().filter(|line| {
            let line = line.trim_start();
            metrics.contains(&line.split(['{', ' ', '\t']).next().unwrap_or(line))
        });
        let samples = Scrape::parse_at(lines.map(|line| Ok(line.to_owned())), self.scraped_at).map(|page| page.samples);
        let series = |sample: prometheus_parse::Sample| match sample.value {
            Value::Untyped(value) => {
                let at_seconds = sample.timestamp.as_duration().as_secs_f64();
                Some(Series { metric: sample.metric, labels: sample.labels, value, at_seconds })
            }
            _ => None,
        };
        samples.into_iter().flatten().filter_map(series).collect()
    }

    pub fn scraped_at_seconds(&self) -> f64 {
        self.scraped_at.as_duration().as_secs_f64()
    }

    /// A page scraped at second 1,000.
    #[cfg(test)]
    pub fn of(text: &str) -> Self {
        Self { text: text.to_owned(), scraped_at: Timestamp::from_second(1000).unwrap() }
    }
}

/// The sum over a metric's series, unknown if it has none or one of them is NaN or infinite.
pub(crate) fn total(series: &[Series], metric: &str) -> Option<f64> {
    let values = series.iter().filter(|series| series.metric == metric).map(|series| series.value);
    values.reduce(|sum, value| sum + value).filter(|sum| sum.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_awkward_labels_values_and_timestamps() {
        let text = "# TYPE up summary\r\nup{a=\"x, {y} \\\"z\\\" \\\\\\n\"} 2.5e+10 1500\r\n\
                    up_time 7\n  up\t1700000000\nnan NaN\ninf +Inf\nup{broken 1\n";
        let series = Page::of(text).series(&["up"]);
        let read: Vec<_> = series.iter().map(|series| (series.label("a"), series.value, series.at_seconds)).collect();
        assert_eq!(read, [("x, {y} \"z\" \\\n", 2.5e10, 1.5), ("", 1.7e9, 1000.0)]);
        let odd = Page::of(text).series(&["nan", "inf"]);
        assert_eq!((odd.len(), total(&odd, "nan"), total(&odd, "inf")), (2, None, None));
    }
}
