//! One run as a document: the answer, then the evidence for it.

mod curves;
mod settings;
mod timeline;

use std::collections::BTreeMap;

use loadline_core::{
    record::{Latency, Profile, Report, StageRecord, Verdict},
    resources::StageUsage,
    tally::{self, OperationTally, Timing},
    units::{Percentile, Ratio, show_count, show_duration, show_millis, show_percent},
};
use loadline_load::protocol::advice;

pub(crate) use self::settings::{conditions, rules as judged_rules};
use crate::{
    answer::answer,
    document::{Block, Cell, Document, Section, Table, Tone},
    html,
    wording::{self, at_least},
};

pub fn to_html(report: &Report) -> String {
    html::render(&document(report))
}

pub(crate) fn document(report: &Report) -> Document {
    let operations = report.headline_operations();
    let scope = match report.headline_stages().as_slice() {
        [stage] if report.profile == Profile::Discover => format!(" at {}", offered(report, stage).unwrap_or_default()),
        _ => String::new(),
    };
    let sections = [
        Section::of("Latency against rate", curves::against_rate(report)),
        Section::of("Timeline", timeline::blocks(report)),
        Section::of("Stages", stages(report)),
        Section::of(format!("Percentiles{scope}"), percentiles(&operations)),
        Section::of("Errors by class", errors(report)),
        Section::of(format!("Operations{scope}"), [operation_table(&operations)]),
        Section::of("Components", components(report, &scope)),
        Section::of("Generators", [generators(report)]),
        Section::of("Settings", settings::blocks(report)),
    ];
    let mut context = vec![report.profile.name().to_owned(), report.instance_label.clone(), wording::started(report)];
    context.retain(|fact| !fact.is_empty());
    Document {
        title: title(report),
        context,
        tone: tone(report),
        answer: answer(report),
        sections: sections.into_iter().flatten().collect(),
    }
}

pub(crate) fn title(report: &Report) -> String {
    if report.suite.is_empty() || report.suite == report.scenario {
        report.scenario.clone()
    } else if report.scenario == "default" {
        report.suite.clone()
    } else {
        format!("{} / {}", report.suite, report.scenario)
    }
}

pub(crate) fn tone(report: &Report) -> Tone {
    match report.verdict {
        Verdict::Passed => Tone::Good,
        Verdict::Failed => Tone::Bad,
        Verdict::Invalid | Verdict::Interrupted => Tone::Doubtful,
    }
}

fn offered(report: &Report, stage: &StageRecord) -> Option<String> {
    stage.target_rate.map(|offered| wording::rates_of(report)(offered.get()))
}

pub(crate) fn outcome(stage: &StageRecord) -> Cell {
    if !stage.kind.is_measured() {
        "not judged".into()
    } else if stage.stable {
        Cell::toned("stable", Tone::Good)
    } else if stage.generator_limit.is_some() {
        Cell::toned("generator-limited", Tone::Doubtful)
    } else {
        Cell::toned("unstable", Tone::Bad)
    }
}

fn stages(report: &Report) -> Vec<Block> {
    let rows = report.stages.iter().filter(|record| record.kind.is_measured()).map(|record| {
        let [(_, p50), (_, p95), (_, p99), _] = wording::percentiles(&record.latency);
        let count = |count| (record.requests.scheduled > 0).then(|| show_count(count)).into();
        vec![
            record.name.as_str().into(),
            offered(report, record).into(),
            wording::rates_of(report)(record.achieved_rate).into(),
            wording::seconds(record.window_seconds).into(),
            p50.into(),
            p95.into(),
            p99.into(),
            count(record.requests.failed),
            count(record.requests.missed),
            outcome(record),
        ]
    });
    let names = ["Stage", "Offered", "Achieved", "Length", "p50", "p95", "p99", "Failed", "Missed", "Result"];
    let table = Block::Table(Table::new(&names, &[0, 9], rows));
    let reasons = report.measured_stages().filter_map(|record| {
        let stage = offered(report, record).map_or(record.name.clone(), |rate| format!("{} at {rate}", record.name));
        Some(vec![stage.into(), record.reason.clone()?.into()])
    });
    let mut blocks = vec![table, Block::Table(Table::new(&["Stage", "Why it was not stable"], &[0, 1], reasons))];
    if report.measured_stages().any(|record| !record.stable) {
        let note = "Achieved counts replies that came after the stage ended, so it can overstate an unstable one.";
        blocks.push(Block::Note(note.to_owned()));
    }
    blocks
}

fn percentiles(operations: &[OperationTally]) -> Vec<Block> {
    const SHOWN: [Percentile; 6] =
        [Percentile::P50, Percentile::P90, Percentile::P95, Percentile::P99, Percentile::P99_9, Percentile::MAX];
    let total = tally::total(operations);
    let timings = total.timings.iter().map(|(timing, histogram)| (timing_name(*timing), histogram, false));
    let series = std::iter::once(("Latency".to_owned(), &total.latency, true)).chain(timings);
    let rows = series.filter(|(_, histogram, _)| !histogram.is_empty()).map(|(name, histogram, holds_timeouts)| {
        let value = |at: Percentile| {
            let lower_bound = holds_timeouts && total.latency_at(at)?.at_least;
            let mark = if histogram.count() < at.samples_needed() { " †" } else { "" };
            Some(at_least(show_duration(histogram.percentile(at)?), lower_bound) + mark)
        };
        let mut row = vec![name.into(), show_count(histogram.count()).into()];
        row.extend(SHOWN.map(|at| Cell::from(value(at))));
        row
    });
    let mut names = vec!["Time".to_owned(), "Samples".to_owned()];
    names.extend(SHOWN.map(|at| at.to_string()));
    let table = Table::new(&names, &[0], rows);
    let mut note = "Latency runs from when a request was due to its last byte, queueing included.".to_owned();
    for (mark, meaning) in [('≥', "at least, since requests timed out"), ('†', "too few samples to tell from max")]
    {
        if table.rows.iter().flatten().any(|cell| cell.text.contains(mark)) {
            note += &format!(" {mark} means {meaning}.");
        }
    }
    curves::against_percentile(&total).into_iter().chain([Block::Table(table), Block::Note(note)]).collect()
}

fn timing_name(timing: Timing) -> String {
    match timing {
        Timing::Wire => "On the wire".to_owned(),
        Timing::Lateness => "Generator lateness".to_owned(),
        Timing::Tls => "TLS handshake".to_owned(),
        other => {
            let words = wording::name_of(other);
            words[..1].to_uppercase() + &words[1..]
        }
    }
}

fn errors(report: &Report) -> Vec<Block> {
    let rows = wording::error_classes(&report.errors).into_iter().map(|(class, count)| {
        let share = Ratio::of(count, report.requests.outcomes()).map(|share| share.to_string());
        vec![class.as_str().into(), show_count(count).into(), share.into(), advice(class).unwrap_or_default().into()]
    });
    let mut blocks = vec![Block::Table(Table::new(&["Class", "Count", "Share", "Meaning"], &[0, 3], rows))];
    if report.profile == Profile::Discover {
        blocks.push(Block::Note("These cover every stage, including those that overloaded the target.".to_owned()));
    }
    blocks
}

fn operation_table(operations: &[OperationTally]) -> Block {
    let row = |name: String, operation: &OperationTally| {
        let requests = operation.tally.requests;
        let mut row = vec![Cell::from(name)];
        row.extend([requests.succeeded, requests.failed, requests.missed].map(|count| show_count(count).into()));
        row.extend(wording::percentiles(&Latency::of(&operation.tally)).map(|(_, value)| value.into()));
        row
    };
    let rows = operations.iter().flat_map(|operation| {
        let steps = operation.steps.iter().map(|step| row(format!("{} › {}", operation.name, step.name), step));
        std::iter::once(row(operation.name.clone(), operation)).chain(steps)
    });
    Block::Table(Table::new(&["Operation", "Succeeded", "Failed", "Missed", "p50", "p95", "p99", "max"], &[0], rows))
}

fn components(report: &Report, scope: &str) -> Vec<Block> {
    let mut peaks = BTreeMap::<&str, &StageUsage>::new();
    for (name, usage) in report.measured_stages().flat_map(|stage| &stage.components) {
        let peak = peaks.entry(name).or_insert(usage);
        if usage.peak_working_set_bytes > peak.peak_working_set_bytes {
            *peak = usage;
        }
    }
    let mut peaks: Vec<_> = peaks.into_iter().collect();
    peaks.sort_by_key(|(_, usage)| usage.role);
    let headline = report.headline_stages().pop();
    let rows = peaks.into_iter().map(|(name, peak)| {
        let usage = headline.and_then(|stage| stage.components.get(name));
        let cost = report.resource_per_successful_operation.get(name).and_then(|cost| cost.cpu_seconds);
        vec![
            name.into(),
            wording::name_of(peak.role).into(),
            usage.and_then(wording::cpu).into(),
            usage.and_then(|usage| usage.throttled_fraction).map(show_percent).into(),
            cost.map(wording::seconds).into(),
            wording::memory(peak).into(),
        ]
    });
    let names = ["Component", "Role", &format!("CPU{scope}"), "Throttled", "CPU per operation", "Peak memory"];
    vec![
        Block::Table(Table::new(&names, &[0, 1], rows)),
        Block::Note("Only targets count toward capacity. Memory is sampled, so brief peaks can be missed.".to_owned()),
    ]
}

fn generators(report: &Report) -> Block {
    let rows = report.generators.iter().map(|generator| {
        vec![
            generator.name.as_str().into(),
            generator.threads.to_string().into(),
            show_count(generator.requests.scheduled).into(),
            show_count(generator.requests.missed).into(),
            show_count(generator.requests.failed).into(),
            generator.latency_p95_ms.map(show_millis).into(),
            generator.lateness_p99_ms.map(show_millis).into(),
            generator.cpu_seconds.map(wording::seconds).into(),
            generator.co_located.map(|shares| if shares { "yes" } else { "no" }.to_owned()).into(),
        ]
    });
    let names = [
        "Generator",
        "Threads",
        "Scheduled",
        "Missed",
        "Failed",
        "p95",
        "p99 lateness",
        "CPU time",
        "On the target's machine",
    ];
    Block::Table(Table::new(&names, &[0, 8], rows))
}
