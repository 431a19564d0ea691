//! A run's latency drawn against the offered rate, and against the percentile.

use loadline_core::{
    objective::Objective,
    record::{Latency, Mode, Profile, Report, StageRecord},
    tally::{Tally, Timing},
    units::{Percentile, show_duration, show_millis, to_millis},
};

use super::outcome;
use crate::{
    document::{Block, Tone},
    html::{
        axis::Axis,
        chart::{Chart, ChartSeries, Dot, Mark, Stroke},
    },
    wording::{self, at_least},
};

type Pick = fn(&Latency) -> Option<f64>;

pub(super) const DRAWN: [(&str, Stroke, Pick); 3] = [
    ("p50", Stroke::Colour(2), |latency| latency.p50_ms),
    ("p95", Stroke::Colour(0), |latency| latency.p95_ms),
    ("p99", Stroke::Colour(4), |latency| latency.p99_ms),
];

/// The run's limit on p95, or else its first latency objective.
pub(super) fn latency_limit(report: &Report) -> Option<Mark> {
    let rules = &report.rules;
    let relative = || {
        let baseline = std::time::Duration::try_from_secs_f64(report.baseline_p95_ms? / 1e3).ok()?;
        Some(Objective::latency(Percentile::P95, rules.relative_latency?.limit(baseline)))
    };
    let stated = rules.latency_objectives().min_by_key(|objective| objective.statistic != Percentile::P95);
    let Objective { statistic, limit, .. } = stated.cloned().or_else(relative)?;
    Some(Mark { at: to_millis(limit), label: format!("{statistic} limit {}", show_duration(limit)), tone: Tone::Plain })
}

pub(super) fn against_rate(report: &Report) -> Vec<Block> {
    let tried = report.stages.iter().filter(|stage| stage.tries_its_rate());
    let mut stages: Vec<(f64, &StageRecord)> =
        tried.filter_map(|stage| Some((stage.target_rate?.get(), stage))).collect();
    stages.sort_by(|a, b| a.0.total_cmp(&b.0));
    let points = |pick: Pick| stages.iter().filter_map(move |(x, stage)| Some((*x, pick(&stage.latency)?, *stage)));
    let values: Vec<_> = DRAWN.iter().flat_map(|(_, _, pick)| points(*pick)).map(|(_, y, _)| y).collect();
    if report.profile != Profile::Discover || values.is_empty() {
        return Vec::new();
    }

    let (limit, rate) = (latency_limit(report), wording::rates_of(report));
    let highest = stages.last().map_or(0.0, |(x, _)| *x);
    let x = match highest > 5.0 * report.last_stable_rate {
        true => Axis::fitting(stages.iter().map(|(x, _)| *x).chain([report.safe_capacity]), rate),
        false => Axis::linear(highest, rate),
    };
    let y = Axis::fitting(values.into_iter().chain(limit.as_ref().map(|limit| limit.at)), show_millis);
    let mut chart = Chart::new("Each stage", x, y);
    let offered = if report.mode == Mode::Idle { "Sessions offered" } else { "Offered rate" };
    (chart.tall, chart.x_title) = (true, offered.to_owned());
    chart.limits.extend(limit);
    for (name, stroke, pick) in DRAWN {
        let line = points(pick).map(|(x, y, _)| (x, y)).collect();
        chart.series.push(ChartSeries { name: name.to_owned(), stroke, lines: vec![line] });
    }
    let dot = |(x, y, stage): (f64, f64, &StageRecord)| match outcome(stage).tone {
        Tone::Good => Dot { x, y, stroke: Stroke::Colour(0), hollow: false },
        tone => Dot { x, y, stroke: Stroke::Toned(tone), hollow: true },
    };
    chart.dots.extend(points(|latency| latency.p95_ms).map(dot));
    chart.tips.extend(stages.iter().map(|(x, stage)| {
        let known = wording::percentiles(&stage.latency).map(|(name, value)| Some(format!("\n{name} {}", value?)));
        let latency: String = known.into_iter().flatten().collect();
        (*x, format!("{} offered, {} achieved{latency}\n{}", rate(*x), rate(stage.achieved_rate), outcome(stage).text))
    }));

    let bounded = report.lower_bound || crate::answer::is_void(report);
    let marks = [
        ("safe", report.safe_capacity, bounded, Tone::Good),
        ("last stable", report.last_stable_rate, bounded, Tone::Plain),
        ("first unstable", report.first_unstable_rate.map_or(0.0, f64::from), false, Tone::Bad),
    ];
    for (name, at, bounded, tone) in marks.into_iter().filter(|(_, at, ..)| *at > 0.0) {
        chart.marks.push(Mark { at, label: format!("{name} {}", at_least(rate(at), bounded)), tone });
    }
    vec![chart.into(), Block::Note("Each dot is a stage's p95: filled if it was stable, hollow if not.".to_owned())]
}

/// Each step to the right holds a tenth as many requests, which gives the tail room.
pub(super) fn against_percentile(total: &Tally) -> Option<Block> {
    let named = [
        "10", "25", "50", "65", "75", "85", "90", "93", "95", "97", "98", "99", "99.5", "99.7", "99.9", "99.95",
        "99.99",
    ];
    let mut known: Vec<Percentile> = named.iter().filter_map(|name| format!("p{name}").parse().ok()).collect();
    known.retain(|at| at.samples_needed() <= total.latency.count());
    let position = |at: Percentile| 1.0 / at.tail();
    let end = position(*known.last().filter(|last| **last >= Percentile::P90)?);
    let ticks = known.iter().filter(|at| ["p50", "p90", "p99", "p99.9", "p99.99"].contains(&at.to_string().as_str()));
    let x = Axis::logarithmic(1.0, end, ticks.map(|at| (position(*at), at.to_string())).collect());

    let curves = [("on the wire", 2, total.timings.get(&Timing::Wire)), ("latency", 0, Some(&total.latency))];
    let series: Vec<_> = curves
        .into_iter()
        .filter_map(|(name, colour, histogram)| {
            let point = |at: &Percentile| Some((position(*at), to_millis(histogram?.percentile(*at)?)));
            let line = known.iter().map(point).collect::<Option<_>>()?;
            Some(ChartSeries { name: name.to_owned(), stroke: Stroke::Colour(colour), lines: vec![line] })
        })
        .collect();
    let values = series.iter().flat_map(|series| &series.lines[0]).map(|(_, y)| *y);
    let mut chart = Chart::new("Latency by percentile", x, Axis::fitting(values, show_millis));
    chart.series = series;
    chart.tips.extend(known.iter().filter_map(|&at| {
        let latency = total.latency_at(at)?;
        let wire = total.timing_at(Timing::Wire, at).map(|wire| format!("\non the wire {}", show_duration(wire)));
        let latency = at_least(show_duration(latency.value), latency.at_least);
        Some((position(at), format!("{at}\nlatency {latency}{}", wire.unwrap_or_default())))
    }));
    Some(chart.into())
}
