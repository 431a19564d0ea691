//! A run's report before its first stage: what was asked for, redacted.

use jiff::Timestamp;
use loadline_core::{
    conclude::LEAST_LENGTHS,
    record::{Mode, OperationParams, Profile, Report, SCHEMA_VERSION, Settings},
    schedule::Load,
    units::to_millis,
};
use loadline_load::Operation;
use loadline_net::authority;
use loadline_observe::machine;

use crate::{RunSpec, Scenario, Stages};

const CO_LOCATED: &str = "co-located";

impl RunSpec {
    /// `co_located` says whether a generator is on the target's machine.
    pub fn initial_report(&self, co_located: bool) -> Report {
        let Self { scenario, stages, reporting, labels, .. } = self;
        let (started_at, machine) = (Timestamp::now(), machine());
        let names = scenario.workload.operations.iter().map(|operation| operation.name.clone());
        let origin =
            |url| if reporting.hides_urls { authority(url).to_owned() } else { url.origin().ascii_serialization() };
        let urls = scenario.urls();
        let mut settings = Settings {
            command: labels.command.clone(),
            origins: urls.iter().map(origin).collect(),
            params: recorded_params(scenario),
            co_located,
            mix: names.zip(scenario.workload.mix.weights().iter().copied()).collect(),
            arrivals: self.arrivals,
            seed: self.seed,
            pauses: scenario.pauses(),
            connections: self.connections.cap,
            timeout: self.timeout,
            interval: stages.interval,
            rate: stages.load().and_then(Load::level),
            stage_duration_ms: stages.stage_duration().map(to_millis),
            ..Settings::default()
        };
        if let Stages::Search(search) = &stages.stages {
            (settings.start_rate, settings.max_rate) = (search.start, search.ceiling);
        }
        let instance_label = labels.instance.as_deref().unwrap_or(if co_located { CO_LOCATED } else { "remote" });
        let mut report = Report {
            schema_version: reporting.schema.as_deref().unwrap_or(SCHEMA_VERSION).to_owned(),
            stand_ins: reporting.stand_ins.clone(),
            loadline_version: env!("CARGO_PKG_VERSION").to_owned(),
            run_id: started_at.as_nanosecond().to_string(),
            suite: self.suite.clone(),
            scenario: scenario.name.clone(),
            mode: self.mode,
            unit: Some(scenario.unit()),
            profile: self.profile,
            comparable: labels.comparable && instance_label != CO_LOCATED,
            instance_label: instance_label.to_owned(),
            started_at,
            finished_at: started_at,
            git_revision: reporting.revision.clone().or(labels.git_revision.clone()),
            detected_cpus: machine.cpus,
            detected_memory_bytes: machine.memory_bytes,
            sizing: scenario.sizing && self.mode != Mode::Closed,
            settings,
            rules: scenario.rules.clone(),
            ..Report::default()
        };
        // A fixed run or a soak that is too short is invalid instead, once its latency is known too.
        let is_short = stages.stage_duration().is_some_and(|stage| stage < LEAST_LENGTHS * scenario.longest_think());
        if report.sizing && is_short && !matches!(self.profile, Profile::Fixed | Profile::Soak) {
            report.sizing = false;
            let note = "Stages were shorter than twice the think time or stream duration, so the full load was never \
                        held. Lengthen them.";
            report.notes.push(note.to_owned());
        }
        if labels.comparable && !report.comparable {
            let note = "A run labelled co-located is never comparable. Name its machine with --instance-label.";
            report.notes.push(note.to_owned());
        }
        report
    }
}

fn recorded_params(scenario: &Scenario) -> Vec<OperationParams> {
    let record = |stage: Option<&String>, operation: &Operation| OperationParams {
        operation: operation.name.clone(),
        stage: stage.cloned(),
        values: operation.params.clone(),
    };
    let mix = scenario.workload.operations.iter().filter(|_| scenario.variants.is_empty()).map(|it| record(None, it));
    let swept = scenario
        .variants
        .iter()
        .flat_map(|stage| stage.workload.operations.iter().map(|it| record(Some(&stage.name), it)));
    mix.chain(swept).filter(|params| !params.values.is_empty()).collect()
}
