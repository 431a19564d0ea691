//! A run's report before its first stage: what was asked for, redacted.

use jiff::Timestamp;
use loadline_core::{
    record::{Mode, OperationParams, Report, SCHEMA_VERSION, Settings},
    rules::Rules,
    schedule::Load,
    units::to_millis,
};
use loadline_observe::machine;
use loadline_plan::{Operation, Plan, Scenario, authority};

use crate::{
    Options,
    course::{Course, Route},
};

fn recorded_params(scenario: &Scenario) -> Vec<OperationParams> {
    let record = |stage: Option<&String>, operation: &Operation| OperationParams {
        operation: operation.name.clone(),
        stage: stage.cloned(),
        values: operation.params.clone(),
    };
    let mix = scenario.operations.iter().filter(|_| scenario.variants.is_empty()).map(|it| record(None, it));
    let swept =
        scenario.variants.iter().flat_map(|stage| stage.operations.iter().map(|it| record(Some(&stage.name), it)));
    mix.chain(swept).filter(|params| !params.values.is_empty()).collect()
}

pub(super) fn blank_report(
    plan: &Plan,
    scenario: &Scenario,
    options: &Options,
    course: &Course,
    co_located: bool,
) -> Report {
    let (started_at, machine) = (Timestamp::now(), machine());
    let is_closed = matches!(course.load(), Some(Load::Closed { .. }));
    let names = scenario.operations.iter().map(|operation| operation.name.clone());
    let origin =
        |url| if plan.reporting.hides_urls { authority(url).to_owned() } else { url.origin().ascii_serialization() };
    let urls = scenario.urls();
    let mut settings = Settings {
        command: options.command.clone(),
        origins: urls.iter().map(origin).collect(),
        params: recorded_params(scenario),
        co_located,
        mix: names.zip(scenario.mix.weights().iter().copied()).collect(),
        seed: options.seed,
        pauses: scenario.pauses(),
        connections: plan.connections.cap,
        timeout: plan.timeout,
        interval: course.interval,
        rate: course.load().and_then(Load::level),
        ..Settings::default()
    };
    if let Route::Search(search) = &course.route {
        (settings.start_rate, settings.max_rate) = (search.start, search.ceiling);
    }
    settings.stage_duration_ms = course.stage_duration().map(to_millis);
    let instance_label =
        options.instance_label.clone().unwrap_or_else(|| if co_located { "co-located" } else { "remote" }.to_owned());
    let (mode, rules) = match scenario.idle {
        // The pace of opening differs from stage to stage, so their times to open cannot be compared.
        true => (Mode::Idle, Rules { relative_latency: None, backlog: false, ..scenario.rules.clone() }),
        false if is_closed => (Mode::Closed, scenario.rules.errors_only()),
        false if matches!(course.route, Route::Search(_)) && course.stage_duration().is_some() => {
            (Mode::Open, scenario.rules.for_fixed_stages())
        }
        false => (Mode::Open, scenario.rules.clone()),
    };
    Report {
        schema_version: plan.reporting.schema.as_deref().unwrap_or(SCHEMA_VERSION).to_owned(),
        stand_ins: plan.reporting.stand_ins.clone(),
        loadline_version: env!("CARGO_PKG_VERSION").to_owned(),
        run_id: started_at.as_nanosecond().to_string(),
        suite: plan.name.clone(),
        scenario: scenario.name.clone(),
        mode,
        unit: Some(scenario.unit()),
        profile: options.profile,
        comparable: options.comparable && instance_label != "co-located",
        instance_label,
        started_at,
        finished_at: started_at,
        git_revision: plan.reporting.revision.clone().or(options.git_revision.clone()),
        detected_cpus: machine.cpus,
        detected_memory_bytes: machine.memory_bytes,
        sizing: scenario.sizing && !is_closed,
        settings,
        rules,
        ..Report::default()
    }
}
