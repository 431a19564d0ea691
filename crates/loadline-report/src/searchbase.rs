//! Searchbase's file formats. No other module knows them.

use std::collections::BTreeSet;

use loadline_core::{
    matrix,
    record::{Latency, Mode, OperationParams, Profile, Report, StageKind, Verdict},
    resources::{Role, UsageSum},
    tally::Requests,
};
use serde::de::Error as _;
use serde_json::{Error, Map, Value, json};

use crate::samples::{Column, cpu_utilization, working_set};

pub(crate) const REPORT_SCHEMA: &str = "searchbase-load-report/v1";
pub(crate) const MATRIX_SCHEMA: &str = "searchbase-capacity-matrix/v1";

const GATEWAY: &str = "search-gateway";
const ISOLATED_GATEWAY: &str = "search-gateway-isolated";
const WORKER: &str = "crawl-worker";
const HOST: &str = "host";

/// The format lists this among its invalid reasons, though such a run measured what it meant to.
const NON_SIZING: &str = "non-sizing diagnostic scenario";

/// Where a profile that the format lacks is kept.
const OWN_PROFILE: &str = "loadline_profile";
const SWEEP: &str = "sweep";

/// The schema of a matrix whose reports have `report_schema`.
pub fn matrix_schema(report_schema: Option<&str>) -> &'static str {
    if report_schema == Some(REPORT_SCHEMA) { MATRIX_SCHEMA } else { matrix::SCHEMA_VERSION }
}

/// The profile as the report's schema knows it. To this format, any short run at a given rate is a smoke test.
pub(crate) fn declared_profile(report: &Report) -> Profile {
    match report.profile {
        Profile::Fixed | Profile::Spike if report.schema_version == REPORT_SCHEMA => Profile::Smoke,
        profile => profile,
    }
}

/// A report that declares the schema, with the fields that the format adds. [`restore_report`] undoes this.
pub(crate) fn dress_report(report: &Report) -> Option<Value> {
    let mut saved = (report.schema_version == REPORT_SCHEMA).then(|| json!(report))?;
    if declared_profile(report) != report.profile {
        (saved["profile"], saved[OWN_PROFILE]) = (json!(declared_profile(report)), json!(report.profile));
    }
    let params = &report.settings.params;
    let is_sweep = params.iter().any(|it| it.stage.is_some());
    let describe = |it: &OperationParams| {
        let (value, weight) = (|name| it.values.get(name), report.settings.mix.get(&it.operation));
        let js_render = value("js_render").is_some_and(|text| text == "true");
        let mut operation =
            json!({"kind": value("kind"), "target": value("target"), "js_render": js_render, "weight": weight});
        if let Some(payload) = value("payload").filter(|_| !is_sweep) {
            operation["payload"] = json!(payload);
        }
        operation
    };
    let operations: Vec<_> = distinct(params.iter(), |it| &it.operation).map(describe).collect();
    saved["js_render"] = json!(false);
    match &operations[..] {
        [only] if !is_sweep => {
            saved["js_render"] = only["js_render"].clone();
            if let Some(payload) = only.get("payload").filter(|_| report.mode != Mode::Idle) {
                saved["payload"] = payload.clone();
            }
        }
        _ => saved["operations"] = json!(operations),
    }
    if is_sweep {
        let payloads = params.iter().filter_map(|it| it.values.get("payload"));
        saved["payload_classes"] = json!(distinct(payloads, |payload| *payload).collect::<Vec<_>>());
        if report.mode == Mode::Open {
            saved["mode"] = json!(SWEEP);
        }
    }
    Some(saved)
}

/// The first item with each key, in order.
fn distinct<T, K: Ord>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    items.filter(move |item| seen.insert(key(item)))
}

/// A report that Loadline wrote in this format.
pub(crate) fn restore_report(mut saved: Map<String, Value>) -> Result<Report, Error> {
    if let Some(profile) = saved.remove(OWN_PROFILE) {
        saved.insert("profile".to_owned(), profile);
    }
    if let Some(mode) = saved.get_mut("mode").filter(|mode| **mode == SWEEP) {
        *mode = json!(Mode::Open);
    }
    serde_json::from_value(saved.into())
}

/// The format's fixed resource columns, for a report that declares its schema.
pub(crate) fn sample_columns(report: &Report) -> Option<Vec<Column<'static>>> {
    // A scenario drives one gateway or the other, though both may be observed. The busier one is under test.
    let cpu_seconds = |name: &str| {
        let readings = || report.samples.iter().filter_map(|sample| sample.components.get(name)?.cpu_seconds);
        readings().next_back().zip(readings().next()).map(|(last, first)| last - first)
    };
    (report.schema_version == REPORT_SCHEMA).then(|| {
        let observed = report.samples.iter().any(|sample| sample.components.contains_key(GATEWAY));
        let isolated = !observed || cpu_seconds(ISOLATED_GATEWAY) > cpu_seconds(GATEWAY);
        let gateway = if isolated { ISOLATED_GATEWAY } else { GATEWAY };
        vec![
            Column::reading("gateway_working_set_bytes", gateway, working_set),
            Column::reading("worker_working_set_bytes", WORKER, working_set),
            Column::reading("host_memory_used_bytes", HOST, working_set),
            Column::reading("gateway_cpu_utilization", gateway, cpu_utilization),
            Column::reading("worker_cpu_utilization", WORKER, cpu_utilization),
        ]
    })
}

/// A report that Searchbase's own runner wrote. Its figures are kept; what it leaves unsaid is worked out.
pub(crate) fn adopt_report(mut saved: Map<String, Value>) -> Result<Report, Error> {
    saved.retain(|_, value| !value.is_null());
    if let Some(missing) = ["scenario", "profile", "safe_capacity"].into_iter().find(|key| !saved.contains_key(*key)) {
        return Err(Error::missing_field(missing));
    }
    // Its costs are worked out differently, and its `closed` mode is paced by a timer like any other.
    saved.remove("resource_per_successful_operation");
    saved.retain(|key, value| {
        key != "mode" || serde_json::from_value::<Mode>(value.clone()).is_ok_and(|mode| mode != Mode::Closed)
    });
    for list in ["phases", "samples"] {
        let items = saved.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for item in items.filter_map(Value::as_object_mut) {
            item.retain(|key, value| !value.is_null() && (key != "target_rate" || value.as_f64() != Some(0.0)));
        }
    }
    let mut whole: Map<String, Value> = serde_json::from_value(serde_json::to_value(Report::default())?)?;
    whole.extend(saved);
    let mut report: Report = serde_json::from_value(whole.into())?;
    fill_phases(&mut report);
    conclude(&mut report);
    Ok(report)
}

/// The format writes 0 for a percentile of nothing.
fn forget_zeros(latency: &mut Latency) {
    for value in [&mut latency.p50_ms, &mut latency.p95_ms, &mut latency.p99_ms] {
        value.take_if(|millis| *millis == 0.0);
    }
}

fn fill_phases(report: &mut Report) {
    let mut previous = None;
    for sample in &mut report.samples {
        let begun = report.stages.iter().rposition(|stage| stage.name == sample.stage && stage.started_at < sample.at);
        sample.position = begun.unwrap_or(0);
        sample.seconds =
            sample.at.duration_since(previous.replace(sample.at).unwrap_or(report.started_at)).as_secs_f64();
        forget_zeros(&mut sample.latency);
        for (name, usage) in &mut sample.components {
            usage.role = match name.as_str() {
                GATEWAY | ISOLATED_GATEWAY | WORKER => Role::Target,
                HOST => Role::Host,
                _ => Role::Support,
            };
            usage.span_seconds = Some(sample.seconds);
            usage.cpu_used_cores = usage.cpu_utilization.zip(usage.cpu_quota_cores).map(|(share, cores)| share * cores);
        }
    }
    for (index, stage) in report.stages.iter_mut().enumerate() {
        let kinds = [StageKind::Warmup, StageKind::Refine, StageKind::Cooldown];
        stage.kind = kinds.into_iter().find(|kind| kind.name() == stage.name).unwrap_or_default();
        stage.window_seconds = stage.ended_at.duration_since(stage.started_at).as_secs_f64();
        let samples: Vec<_> = report.samples.iter().filter(|sample| sample.position == index).collect();
        let Some(last) = samples.last().filter(|_| stage.kind.is_measured()) else { continue };
        // Its samples accumulate over a stage, so the last one speaks for the whole of it.
        stage.latency = last.latency.clone();
        stage.requests = requests(last.latency.count, last.errors, last.missed_requests);
        for name in last.components.keys() {
            let mut sum = UsageSum::default();
            samples.iter().filter_map(|sample| sample.components.get(name)).for_each(|usage| sum.add(usage));
            stage.components.insert(name.clone(), sum.stage_usage());
        }
    }
}

/// The format times failures along with successes, so its latency count is that of all outcomes.
fn requests(timed: u64, failed: u64, missed: u64) -> Requests {
    let outcomes = timed.max(failed);
    Requests { scheduled: outcomes + missed, succeeded: outcomes - failed, failed, missed }
}

fn conclude(report: &mut Report) {
    forget_zeros(&mut report.latency);
    let missed = report.measured_stages().map(|stage| stage.requests.missed).sum();
    report.requests = requests(report.latency.count, report.errors.get("total").copied().unwrap_or(0), missed);
    report.sizing = !report.invalid_reasons.iter().any(|reason| reason == NON_SIZING);
    report.invalid_reasons.retain(|reason| reason != NON_SIZING);

    let stages = || report.stages.iter().enumerate().filter(|(_, stage)| stage.kind.is_measured());
    let stable =
        stages().filter(|(_, stage)| stage.stable).max_by(|a, b| a.1.achieved_rate.total_cmp(&b.1.achieved_rate));
    let offered = |index: usize| report.stages[index].target_rate.map_or(0.0, f64::from);
    let unstable = stages().filter(|(_, stage)| !stage.stable).map(|(index, _)| index);
    (report.stable_stage, report.unstable_stage) =
        (stable.map(|(index, _)| index), unstable.min_by(|a, b| offered(*a).total_cmp(&offered(*b))));
    let passed = if report.profile == Profile::Discover {
        report.first_unstable_rate = report.unstable().and_then(|stage| stage.target_rate);
        report.lower_bound = report.stable().is_some() && report.unstable().is_none();
        report.last_stable_rate > 0.0 || report.safe_capacity > 0.0
    } else {
        report.settings.rate = report.stable().or(report.unstable()).and_then(|stage| stage.target_rate);
        report.unstable().is_none()
    };
    report.verdict = match (report.invalid_reasons.is_empty(), passed) {
        (false, _) => Verdict::Invalid,
        (true, true) => Verdict::Passed,
        (true, false) => Verdict::Failed,
    };
    report.settings.co_located = report.instance_label.starts_with("co-located");
    report.notes.push(
        "Searchbase's runner wrote this. Its overall latency and errors blend every stage, its latency leaves out \
         queueing in the generator, and its samples accumulate over each stage."
            .to_owned(),
    );
}
