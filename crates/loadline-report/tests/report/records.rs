//! Made-up records, and a place to render them. What is rendered stays under `target/tmp`, to be looked at.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use loadline_core::{
    failure::Class,
    record::{Cost, Latency, Profile, Report, SCHEMA_VERSION, Sample, Settings, StageRecord, Verdict},
    resources::{StageUsage, Usage},
    rules::{Breach, Signal},
    tally::{OperationTally, Tally, Timing},
    units::Rate,
};

/// A name that means something in HTML, XML, Markdown and a spreadsheet, with a terminal escape.
pub const MARKUP: &str = "=1+1 <b>\"x\"</b> & [a](b) *c* |d| `e`\n# f\u{1b}[2J";

pub fn scratch(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("report").join(name);
    let _ = fs::remove_dir_all(&path);
    fs::create_dir_all(&path).expect("the scratch directory is writable");
    path
}

pub fn read(directory: &Path, name: &str) -> String {
    fs::read_to_string(directory.join(name)).expect("the file was written")
}

pub fn start() -> Timestamp {
    "2026-09-24T15:18:28.078366035Z".parse().expect("a timestamp")
}

fn empty(profile: Profile) -> Report {
    Report {
        schema_version: SCHEMA_VERSION.to_owned(),
        loadline_version: "0.1.0".to_owned(),
        suite: "shop".to_owned(),
        scenario: "weekday".to_owned(),
        instance_label: "4cpu-8g".to_owned(),
        profile,
        started_at: start(),
        finished_at: start(),
        verdict: Verdict::Passed,
        sizing: true,
        settings: Settings {
            command: "loadline discover 'http://127.0.0.1:8080/…'".to_owned(),
            origins: vec!["http://127.0.0.1:8080".to_owned()],
            timeout: Duration::from_secs(10),
            co_located: true,
            ..Settings::default()
        },
        ..Report::default()
    }
}

/// Adds a stage against a target that carries 1,000/s on one core, and makes it the run's headline.
fn add_stage(report: &mut Report, rate: f64, seconds: usize) {
    let load = rate / 1000.0;
    let typical = if load < 1.0 { 10.0 + 5.0 * load.powi(4) } else { 2000.0 * (load - 0.98) };
    let (mut tally, count) = (Tally::default(), (rate as usize * seconds).min(5000));
    for index in 0..count {
        let latency = Duration::from_secs_f64(typical / 1e3 * (1.0 - 0.1 * (1.0 - index as f64 / count as f64).ln()));
        if load > 1.2 && index % 10 == 0 {
            tally.fail(Class::named("http_503"))
        } else {
            tally.succeed(latency)
        }
        tally.time(Timing::Wire, latency.mul_f64(0.9));
    }
    let usage = Usage {
        span_seconds: Some(1.0),
        cpu_quota_cores: Some(1.0),
        cpu_used_cores: Some(0.8 * load.min(1.25)),
        cpu_utilization: Some(0.8 * load.min(1.25)),
        working_set_bytes: Some((100 + (load * 100.0) as u64) << 20),
        memory_limit_bytes: Some(512 << 20),
        ..Usage::default()
    };
    let breach = (load >= 1.0).then(|| Breach::new(Signal::Cpu, "api CPU was over 85% of its quota"));
    let record = StageRecord {
        name: "stage".to_owned(),
        target_rate: Some(Rate::clamped(rate)),
        started_at: report.finished_at,
        ended_at: report.finished_at + SignedDuration::from_secs(seconds as i64),
        window_seconds: seconds as f64,
        achieved_rate: rate.min(1000.0),
        stable: breach.is_none(),
        reason: breach.as_ref().map(|breach| breach.detail.clone()),
        breaches: breach.into_iter().collect(),
        requests: tally.requests,
        latency: Latency::of(&tally),
        components: BTreeMap::from([("api".to_owned(), StageUsage::from(&usage))]),
        operations: vec![OperationTally { tally, ..OperationTally::named("search") }],
        ..StageRecord::default()
    };
    report.samples.extend((1..=seconds).map(|second| {
        let wobble = |millis: Option<f64>| millis.map(|millis| millis * (1.0 + (second * 7919 % 101) as f64 / 1000.0));
        let Latency { p50_ms, p95_ms, p99_ms, .. } = record.latency;
        Sample {
            at: record.started_at + SignedDuration::from_secs(second as i64),
            seconds: 1.0,
            stage: record.name.clone(),
            position: report.stages.len(),
            target_rate: record.target_rate,
            achieved_rate: record.achieved_rate,
            latency: Latency {
                p50_ms: wobble(p50_ms),
                p95_ms: wobble(p95_ms),
                p99_ms: wobble(p99_ms),
                ..Latency::default()
            },
            errors: record.requests.failed / seconds as u64,
            components: BTreeMap::from([("api".to_owned(), usage.clone().into())]),
            ..Sample::default()
        }
    }));
    (report.finished_at, report.throughput, report.latency) =
        (record.ended_at, record.achieved_rate, record.latency.clone());
    report.stages.push(record);
    let total: Tally = report.stages.iter().map(|record| &record.operations[0].tally).sum();
    (report.requests, report.errors) = (total.requests, total.errors);
    let cost = Cost { cpu_seconds: Some(0.0008), working_set_bytes: Some(200_000.0) };
    report.resource_per_successful_operation.insert("api".to_owned(), cost);
}

pub fn discovery() -> Report {
    let mut report = empty(Profile::Discover);
    for (rate, seconds) in [(100.0, 3), (200.0, 3), (400.0, 3), (800.0, 3), (1600.0, 2), (1010.0, 4), (990.0, 15)] {
        add_stage(&mut report, rate, seconds);
    }
    Report {
        safe_capacity: 693.0,
        last_stable_rate: 990.0,
        first_unstable_rate: Some(Rate::clamped(1010.0)),
        limiting_signal: Some(Signal::Cpu),
        saturation_reason: report.stages[5].reason.clone(),
        stable_stage: Some(6),
        unstable_stage: Some(5),
        baseline_p95_ms: report.stages[0].latency.p95_ms,
        ..report
    }
}

pub fn steady(profile: Profile, rate: f64, seconds: usize) -> Report {
    let mut report = empty(profile);
    report.settings.rate = Some(Rate::clamped(rate));
    add_stage(&mut report, rate, seconds);
    Report { verdict: if report.stages[0].stable { Verdict::Passed } else { Verdict::Failed }, ..report }
}

pub fn invalid() -> Report {
    let invalid_reasons = vec!["api was OOM-killed".to_owned()];
    Report { verdict: Verdict::Invalid, invalid_reasons, safe_capacity: 0.0, ..discovery() }
}

/// Fails if a name became markup.
pub fn assert_inert(text: &str) {
    assert!(!text.contains("<b>\"x") && !text.contains("<b>&quot;x") && text.contains("&lt;b&gt;"));
}

/// Fails unless the Markdown reads back with the name as plain text.
pub fn assert_inert_markdown(markdown: &str) {
    use pulldown_cmark::{Event, Options, Parser, Tag, TextMergeStream};
    let events: Vec<_> =
        TextMergeStream::new(Parser::new_ext(markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION)).collect();
    let name = MARKUP.replace(char::is_control, " ");
    assert!(events.iter().any(|event| matches!(event, Event::Text(text) if text.contains(&name))));
    for event in events {
        let is_markup = matches!(
            event,
            Event::Html(_) | Event::InlineHtml(_) | Event::Code(_) | Event::Start(Tag::Link { .. } | Tag::Emphasis)
        );
        assert!(!is_markup, "{event:?}");
    }
}
