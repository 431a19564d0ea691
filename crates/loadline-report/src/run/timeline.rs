//! A run over time: load, latency, and each component against its limits, over the same stages.

use jiff::Timestamp;
use loadline_core::{
    record::{Report, Sample},
    resources::{Role, Usage},
    units::{Rate, show_bytes, show_count, show_millis, show_number, show_percent},
};

use super::{curves, outcome};
use crate::{
    document::{Block, Tone},
    html::{
        axis::Axis,
        chart::{Band, Chart, Mark, Stroke},
        thinning::{Buckets, Polyline},
    },
    samples::{component_names, metric_names},
    wording::{name_of, rates_of, throughput_name},
};

/// With these two, a page stays under 2 MB however long the run was and however much it watched.
const BUCKETS: usize = 240;
const MAX_CHARTS: usize = 28;

struct Timeline<'a> {
    report: &'a Report,
    buckets: Buckets,
    end: f64,
    bands: Vec<Band>,
}

type Line<'a> = (&'a str, Stroke, Polyline);

pub(super) fn blocks(report: &Report) -> Vec<Block> {
    let Some(timeline) = Timeline::of(report) else { return Vec::new() };
    let mut charts = vec![timeline.throughput(), timeline.latency(), timeline.failures()];
    let mut components = Vec::from_iter(component_names(report).into_iter().map(|name| (timeline.last(name), name)));
    components.sort_by_key(|(usage, _)| usage.role);
    let (targets, others) = components.split_at(components.partition_point(|(usage, _)| usage.role == Role::Target));
    let resources = |(usage, name): &(&Usage, &str)| [timeline.cpu(name, usage), timeline.memory(name, usage)];
    charts.extend(targets.iter().flat_map(resources));
    charts.extend(metric_names(report).into_iter().map(|name| timeline.metric(name)));
    charts.extend(others.iter().flat_map(resources));

    let mut blocks: Vec<Block> = charts.into_iter().flatten().map(Block::from).collect();
    let mut note = match report.faults[..] {
        [] => "Stages are shaded green if stable, red if not, and amber if the generator limited them.",
        _ => "The times when a fault was in force are shaded red.",
    }
    .to_owned();
    if timeline.buckets.is_thinned() {
        note += " Samples are grouped, and each group shows its lowest and highest value.";
    }
    if blocks.len() > MAX_CHARTS {
        note += &format!(" {} more charts are left out; samples.csv has their values.", blocks.len() - MAX_CHARTS);
        blocks.truncate(MAX_CHARTS);
    }
    blocks.push(Block::Note(note));
    blocks
}

impl<'a> Timeline<'a> {
    fn of(report: &'a Report) -> Option<Self> {
        let first = report.samples.first().filter(|_| report.samples.len() > 1)?;
        let origin = report.measured_stages().next().map_or(first.at, |stage| stage.started_at.min(first.at));
        let since = |at: Timestamp| at.duration_since(origin).as_secs_f64();
        let (mut placed, mut stretch, mut end) = (Vec::new(), 0, 0.0);
        for sample in &report.samples {
            // Nothing is sampled while a target drains or warms up, so no line is drawn across such a pause.
            stretch += usize::from(since(sample.at) - end > 2.5 * sample.seconds);
            end = since(sample.at);
            placed.push((end - sample.seconds / 2.0, stretch));
        }
        let bands = report.measured_stages().take(BUCKETS).map(|stage| Band {
            from: since(stage.started_at),
            to: since(stage.ended_at),
            tone: outcome(stage).tone,
        });
        let faults = report.faults.iter().take(BUCKETS);
        let faults = faults.map(|fault| Band {
            from: since(fault.began_at.timestamp()),
            to: fault.ended_at.map_or(end, |at| since(at.timestamp())),
            tone: Tone::Bad,
        });
        let bands = if report.faults.is_empty() { bands.collect() } else { faults.collect() };
        Some(Self { report, buckets: Buckets::new(&placed, BUCKETS), end, bands })
    }

    fn last(&self, component: &str) -> &'a Usage {
        let mut readings = self.report.samples.iter().rev().filter_map(|sample| sample.components.get(component));
        readings.next().expect("the name came from a sample")
    }

    fn trace(&self, value: impl Fn(&Sample) -> Option<f64>) -> Polyline {
        self.buckets.trace(|index| value(&self.report.samples[index]))
    }

    /// `None` when nothing was measured. `axis` is given every value that must fit.
    fn chart(
        &self,
        title: &str,
        lines: &[Line],
        limits: impl IntoIterator<Item = Mark>,
        show: fn(f64) -> String,
        axis: impl Fn(Vec<f64>) -> Axis,
    ) -> Option<Chart> {
        let mut values: Vec<_> = lines.iter().flat_map(|(_, _, trace)| trace.values()).collect();
        values.first()?;
        let limits: Vec<_> = limits.into_iter().collect();
        values.extend(limits.iter().map(|limit| limit.at));
        let mut chart = Chart::new(title, Axis::elapsed(self.end), axis(values));
        (chart.limits, chart.bands) = (limits, self.bands.clone());
        let drawn = lines.iter().filter(|(_, _, trace)| trace.values().next().is_some());
        chart.series.extend(drawn.map(|(name, stroke, trace)| self.buckets.series(name, *stroke, trace)));
        for (bucket, (samples, middle)) in self.buckets.spans().enumerate() {
            let value = |(name, _, trace): &Line| Some(format!("\n{name} {}", trace.describe(bucket, show)?));
            let values: String = lines.iter().filter_map(value).collect();
            if !values.is_empty() {
                let stage: String = self.report.samples[samples.start].stage.chars().take(24).collect();
                chart.tips.push((middle, format!("{} · {stage}{values}", clock(middle))));
            }
        }
        Some(chart)
    }

    fn linear(&self, title: &str, lines: &[Line], limit: Option<Mark>, show: fn(f64) -> String) -> Option<Chart> {
        self.chart(title, lines, limit, show, |values| Axis::linear(highest(&values), show))
    }

    fn throughput(&self) -> Option<Chart> {
        let lines = [
            ("offered", Stroke::Guide, self.trace(|sample| sample.target_rate.map(Rate::get))),
            ("achieved", Stroke::Colour(0), self.trace(|sample| Some(sample.achieved_rate))),
        ];
        self.linear(throughput_name(self.report.mode), &lines, None, rates_of(self.report))
    }

    fn latency(&self) -> Option<Chart> {
        let lines =
            curves::DRAWN.map(|(name, stroke, pick)| (name, stroke, self.trace(|sample| pick(&sample.latency))));
        let limit = curves::latency_limit(self.report);
        self.chart("Latency", &lines, limit, show_millis, |values| Axis::fitting(values, show_millis))
    }

    fn failures(&self) -> Option<Chart> {
        let lines = [
            ("missed", Stroke::Toned(Tone::Doubtful), self.trace(|sample| Some(sample.missed_requests as f64))),
            ("failed", Stroke::Toned(Tone::Bad), self.trace(|sample| Some(sample.errors as f64))),
        ];
        let lines = Vec::from_iter(lines.into_iter().filter(|(_, _, trace)| trace.values().any(|count| count > 0.0)));
        let show = |count: f64| show_count(count as u64);
        self.chart("Failures in each interval", &lines, None, show, |values| {
            Axis::linear(highest(&values).max(4.0), show_number)
        })
    }

    fn cpu(&self, name: &str, usage: &Usage) -> Option<Chart> {
        let reading = |pick: fn(&Usage) -> Option<f64>| self.trace(|sample| pick(sample.components.get(name)?));
        let title = title(name, usage, "CPU");
        let Some(cores) = usage.cpu_quota_cores.or(usage.cpu_available_cores) else {
            let lines = [("cores", Stroke::Colour(3), reading(|usage| usage.cpu_used_cores))];
            return self.linear(&title, &lines, None, show_number);
        };
        let lines = [
            ("throttled", Stroke::Colour(4), reading(|usage| usage.throttled_fraction)),
            ("used", Stroke::Colour(3), reading(|usage| usage.cpu_utilization)),
        ];
        let gate = self.report.rules.cpu.filter(|_| usage.role == Role::Target && usage.cpu_quota_cores.is_some());
        let limit = gate.map(|share| Mark { at: share.get(), label: format!("limit {share}"), tone: Tone::Bad });
        let title = format!("{title}, of {} {}", show_number(cores), if cores == 1.0 { "core" } else { "cores" });
        // A reading can pass 100% by a tick's rounding, which should not stretch the axis.
        let axis = |values: Vec<f64>| Axis::linear((highest(&values) - 0.03).max(1.0), show_percent);
        self.chart(&title, &lines, limit, show_percent, axis)
    }

    fn memory(&self, name: &str, usage: &Usage) -> Option<Chart> {
        let used = self.trace(|sample| Some(sample.components.get(name)?.working_set_bytes? as f64));
        let limit = usage.memory_limit_bytes.map(|bytes| bytes as f64);
        let limit = limit.map(|at| Mark { at, label: format!("limit {}", show_bytes(at)), tone: Tone::Bad });
        let lines = [("working set", Stroke::Colour(5), used)];
        self.chart(&title(name, usage, "memory"), &lines, limit, show_bytes, |values| Axis::bytes(highest(&values)))
    }

    fn metric(&self, name: &str) -> Option<Chart> {
        let rule = self.report.rules.metrics.iter().find(|rule| rule.name == name);
        let limit = rule.and_then(|rule| rule.max.or(rule.min));
        let limit = limit.map(|at| Mark { at, label: format!("limit {}", show_number(at)), tone: Tone::Bad });
        let lines = [("", Stroke::Colour(4), self.trace(|sample| sample.metrics.get(name).copied()))];
        self.linear(name, &lines, limit, show_number)
    }
}

fn title(name: &str, usage: &Usage, resource: &str) -> String {
    match name_of(usage.role) {
        role if usage.role == Role::Target || role == name => format!("{name}: {resource}"),
        role => format!("{name} ({role}): {resource}"),
    }
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn clock(seconds: f64) -> String {
    match seconds.round() as u64 {
        whole @ ..3600 => format!("{}:{:02}", whole / 60, whole % 60),
        whole => format!("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60),
    }
}
