//! An audit as a document. Its fifteen sections are always there, and an empty one says what would fill it.

use std::{collections::BTreeMap, fmt::Display};

use loadline_core::units::{Ratio, show_count, show_duration, show_number};
use loadline_history::{Audit, Code, Index, Measure, ScenarioStatus, show_tally};

use super::{
    CSV_FILE, HTML_FILE, JSON_FILE, MARKDOWN_FILE, answer, capacity, faults, findings,
    timings::{self, name},
};
use crate::{
    document::{Block, Cell, Document, Section, Table, Tone},
    wording::{self, name_of},
};

const FEW_SAMPLES: &str = "† Too few samples: p90 needs 10, p95 needs 20 and p99 needs 100.";
const DELIVERY: [Measure; 6] = [
    Measure::EndToEndDelivery,
    Measure::QueueWait,
    Measure::ClaimToDispatch,
    Measure::WebhookRtt,
    Measure::ReceiverProcessing,
    Measure::TerminalPersistenceLag,
];

pub(super) fn of(audit: &Audit, index: &Index) -> Document {
    let calls = |baseline: bool| {
        let calls = audit.observations.api_latency(|call| (call.scenario == "baseline") == baseline);
        timings::table("request_latency_ms", calls.iter().map(|(name, timing)| ((*name).to_owned(), timing)))
    };
    let manual = |measures: &[Measure]| timings::of_cases(audit, measures, false);
    let recurring = timings::of_cases(audit, &[&[Measure::SchedulerLag], &DELIVERY[..]].concat(), true);
    let delivery = timings::chart(audit, index).into_iter().chain(manual(&DELIVERY)).collect();
    let limitations = audit.limitations.iter().map(|limitation| vec![limitation.as_str().into()]);
    let files = [("Record", JSON_FILE), ("Attempts", CSV_FILE), ("Report", MARKDOWN_FILE), ("Page", HTML_FILE)];
    let sections: [(_, Vec<Block>, _); 15] = [
        ("Environment and configuration", settings(audit), ""),
        ("Correctness findings", findings::correctness(audit), "the checker found nothing"),
        ("Scenario summary", vec![scenarios(audit), faults::table(audit)], ""),
        ("Baseline HTTP latency", vec![calls(true)], "the baseline scenario measures this"),
        ("API latency", [manual(&[Measure::ApiTriggerLatency]), vec![calls(false)]].concat(), "no request succeeded"),
        ("Scheduler accuracy", recurring, "the recurring scenario measures this"),
        ("Delivery latency", delivery, "no triggered execution was delivered"),
        ("Retry timing", manual(&[Measure::RetryBackoffActual, Measure::RetryBackoffError]), "nothing was retried"),
        ("Throughput", throughput(audit), "no trigger was accepted"),
        ("Failure analysis", failures(audit), "nothing was triggered"),
        ("Duplicate-delivery findings", findings::listed(audit, Code::is_duplicate), "nothing was delivered twice"),
        ("Resource usage", resources(audit), "no metric or database gauge was read"),
        ("Limitations", vec![Block::Table(Table::new(&["Limitation"], &[0], limitations))], ""),
        ("Reproduction instructions", vec![Block::Code(audit.command.clone()), Block::Note(REPRODUCTION.into())], ""),
        ("Raw-file locations", vec![Block::Facts(files.map(|(name, file)| (name.into(), file.into())).into())], ""),
    ];
    let tone = match audit.status() {
        ScenarioStatus::Failed => Tone::Bad,
        _ if audit.interrupted || audit.missed_gate.is_some() || !audit.errors.is_empty() => Tone::Doubtful,
        status => tone(status),
    };
    let started = audit.started_at.timestamp().strftime("%Y-%m-%d %H:%M UTC").to_string();
    Document {
        title: format!("Delivery audit of {}", audit.sender),
        context: vec![
            format!("run {}", audit.run_id),
            started,
            show_duration(audit.finished_at.since(audit.started_at)),
        ],
        tone,
        answer: answer(audit),
        sections: sections.into_iter().map(|(title, blocks, otherwise)| section(title, blocks, otherwise)).collect(),
    }
}

const REPRODUCTION: &str = "Put back what is REDACTED, and set the same environment variables.";

fn section(title: &str, mut blocks: Vec<Block>, otherwise: &str) -> Section {
    let is_marked = |block: &Block| match block {
        Block::Table(table) => table.rows.iter().flatten().any(|cell| cell.text.ends_with(" †")),
        _ => false,
    };
    if blocks.iter().any(is_marked) {
        blocks.push(Block::Note(FEW_SAMPLES.to_owned()));
    }
    let empty = || Section { title: title.into(), blocks: vec![Block::Facts(vec![("None".into(), otherwise.into())])] };
    Section::of(title, blocks).filter(Section::has_text).unwrap_or_else(empty)
}

fn tone(status: ScenarioStatus) -> Tone {
    match status {
        ScenarioStatus::Passed => Tone::Good,
        ScenarioStatus::Failed => Tone::Bad,
        ScenarioStatus::Skipped | ScenarioStatus::Inconclusive => Tone::Doubtful,
    }
}

fn settings(audit: &Audit) -> Vec<Block> {
    let times =
        [("started", audit.started_at), ("finished", audit.finished_at)].map(|(name, at)| (name, at.to_string()));
    let stated =
        audit.environment.iter().chain(&audit.configuration).map(|(name, value)| (name.as_str(), value.clone()));
    vec![Block::Facts(times.into_iter().chain(stated).map(|(name, value)| (name.replace('_', " "), value)).collect())]
}

fn scenarios(audit: &Audit) -> Block {
    let rows = audit.scenarios.iter().map(|scenario| {
        let took = scenario.started_at.zip(scenario.finished_at).map(|(from, to)| show_duration(to.since(from)));
        let status = Cell::toned(name_of(scenario.status), tone(scenario.status));
        vec![
            scenario.name.as_str().into(),
            status,
            took.into(),
            scenario.expected.as_str().into(),
            scenario.reason.clone().into(),
        ]
    });
    Block::Table(Table::new(&["Scenario", "Status", "Took", "Expected outcome", "Reason"], &[0, 1, 3, 4], rows))
}

fn throughput(audit: &Audit) -> Vec<Block> {
    let rows = audit.measured_cases().filter(|(_, summary)| summary.counts.accepted > 0).map(|(case, it)| {
        let rates =
            [it.success_rate, it.retry_rate, it.permanent_failure_rate, it.duplicate_rate, it.signature_failure_rate];
        let mut row =
            vec![name(case).into(), show_count(it.counts.accepted).into(), it.throughput.map(wording::rate).into()];
        row.extend(rates.map(|rate| rate.as_ref().map(Ratio::to_string).into()));
        row
    });
    let names = ["Case", "Accepted", "Deliveries", "Success", "Retried", "Given up", "Duplicated", "Bad signatures"];
    let note = "These are the rates that each case happened to run at. Only the `capacity` scenario finds a capacity.";
    vec![Block::Table(Table::new(&names, &[0], rows)), Block::Note(note.to_owned()), capacity::stages(audit)]
}

fn tallied<K: Display>(counts: &BTreeMap<K, u64>) -> Cell {
    (!counts.is_empty()).then(|| show_tally(counts)).into()
}

fn failures(audit: &Audit) -> Vec<Block> {
    let rows = audit.measured_cases().filter(|(_, it)| it.counts != Default::default()).map(|(case, summary)| {
        vec![
            name(case).into(),
            tallied(&summary.trigger_statuses),
            tallied(&summary.trigger_errors),
            tallied(&summary.callback_statuses),
            tallied(&summary.callback_errors),
        ]
    });
    let names = ["Case", "Trigger statuses", "Trigger errors", "Callback replies", "Callback errors"];
    let mut failed = BTreeMap::<_, u64>::new();
    for call in &audit.observations.api {
        call.error.iter().for_each(|error| *failed.entry((&call.operation, error)).or_default() += 1);
    }
    let failed = failed.into_iter().take(20).map(|((operation, error), count)| {
        vec![operation.as_str().into(), show_count(count).into(), error.as_str().into()]
    });
    let strays = audit.judgement.strays.counts.iter();
    let strays = strays.map(|(kind, count)| vec![name_of(kind).into(), show_count(*count).into()]);
    vec![
        Block::Table(Table::new(&names, &[0, 1, 2, 3, 4], rows)),
        Block::Table(Table::new(&["Other request", "Failures", "Error"], &[0, 2], failed)),
        Block::Table(Table::new(&["Stray request", "Count"], &[0], strays)),
    ]
}

fn resources(audit: &Audit) -> Vec<Block> {
    let mut series = BTreeMap::<_, (Option<f64>, f64)>::new();
    let mut errors = BTreeMap::new();
    for scrape in &audit.observations.metrics {
        errors.extend(scrape.error.as_ref().map(|error| (format!("Metrics of {}", scrape.instance), error.clone())));
        for (name, &value) in &scrape.values {
            let before = scrape.after.is_none().then_some(value);
            series.entry((name, &scrape.instance)).or_insert((before, value)).1 = value;
        }
    }
    let series = series.into_iter().map(|((name, instance), (before, after))| {
        vec![name.as_str().into(), instance.as_str().into(), before.map(show_number).into(), show_number(after).into()]
    });
    let mut peaks = BTreeMap::<_, (f64, &str)>::new();
    for gauge in &audit.observations.database {
        errors.extend(gauge.error.as_ref().map(|error| (gauge.name.clone(), error.clone())));
        if let Some(value) = gauge.value.filter(|value| peaks.get(&gauge.name).is_none_or(|peak| *value > peak.0)) {
            peaks.insert(&gauge.name, (value, &gauge.scenario));
        }
    }
    let peaks = peaks
        .into_iter()
        .map(|(name, (peak, scenario))| vec![name.as_str().into(), show_number(peak).into(), scenario.into()]);
    let own = [
        ("Status requests", Some(show_count(audit.observations.status_requests))),
        ("Receiver CPU time", audit.observations.receiver_cpu_seconds.map(wording::seconds)),
    ];
    let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    vec![
        Block::Table(Table::new(&["Metric", "Instance", "Before", "After"], &[0, 1], series)),
        Block::Table(Table::new(&["Database gauge", "Highest", "During"], &[0, 2], peaks)),
        Block::Facts(errors.into_iter().chain(own).collect()),
    ]
}
