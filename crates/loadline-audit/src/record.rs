//! The parts of an audit's record that come from its settings.

use loadline_core::units::{show_bytes, show_duration, show_number};
use loadline_history::{Audit, SCHEMA_VERSION, ScenarioRecord, ScenarioStatus};
use loadline_net::authority;
use loadline_observe::machine;
use loadline_plan::sender::Sender;

use crate::{AuditOptions, AuditScenario, Clock, session::Session};

const LIMITATIONS: [&str; 6] = [
    "An audit can reveal losses and duplicates, but cannot prove that no race exists. It speaks only for the window watched.",
    "Times that join two processes depend on their clocks agreeing.",
    "terminal_persistence_lag_ms is an upper bound, whose uncertainty includes --poll-interval.",
    "A sender on the same machine, in Docker or not, competes with the audit for CPU. Local results are regression baselines, not capacity guarantees.",
    "Production networks can differ greatly from this one, and tail percentiles need enough samples.",
    "What --diagnostic reads from the database is not visible to the sender's customers.",
];

pub(super) fn blank(sender: &Sender, options: &AuditOptions, run_id: String, clock: Clock) -> Audit {
    let (machine, promises) = (machine(), &sender.promises);
    let list = |items: Vec<String>| items.join(",");
    let scenario = |scenario: &AuditScenario| ScenarioRecord {
        name: scenario.name().to_owned(),
        status: ScenarioStatus::Passed,
        reason: None,
        expected: scenario.expected().to_owned(),
        started_at: None,
        finished_at: None,
    };
    let environment = [
        ("loadline_version", env!("CARGO_PKG_VERSION").to_owned()),
        ("commit_sha", options.git_revision.clone().unwrap_or_else(|| "unknown".to_owned())),
        ("platform", format!("{} {}", std::env::consts::OS, std::env::consts::ARCH)),
        ("cpus", machine.cpus.to_string()),
        ("memory", show_bytes(machine.memory_bytes as f64)),
    ];
    let waits = promises.waits().map(|waits| list(waits.iter().copied().map(show_duration).collect()));
    let configuration = [
        ("mode", if options.diagnostic { "diagnostic" } else { "black-box" }.to_owned()),
        ("sample_count", options.sample_count.to_string()),
        ("concurrency", list(options.concurrency.iter().map(u32::to_string).collect())),
        ("timeout", show_duration(promises.timeout)),
        ("poll_interval", show_duration(options.poll_interval)),
        ("settle", show_duration(options.settle)),
        ("retry_profile", if options.timings.fast_test { "fast-test" } else { "real-policy" }.to_owned()),
        ("retry_backoff", waits.unwrap_or_else(|| "not stated".to_owned())),
        ("requeue_threshold", show_duration(promises.lease)),
        ("dispatch_mode", options.dispatch_mode.clone()),
        ("random_seed", options.seed.to_string()),
        ("trigger_rate", show_number(options.trigger_rate.get())),
        ("receiver_delay", show_duration(options.receiver_delay)),
        ("keep_data", options.keep_data.to_string()),
    ];
    Audit {
        schema_version: SCHEMA_VERSION.to_owned(),
        run_id,
        sender: sender.name.clone(),
        stand_in: None,
        command: options.command.clone(),
        started_at: clock.now(),
        finished_at: clock.now(),
        interrupted: false,
        errors: Vec::new(),
        missed_gate: None,
        environment: environment.map(named).into(),
        configuration: configuration.map(named).into(),
        promises: promises.clone(),
        watched: None,
        scenarios: options.scenarios.iter().map(scenario).collect(),
        observations: Default::default(),
        limitations: sender.limitations.iter().cloned().chain(LIMITATIONS.map(str::to_owned)).collect(),
        history: Default::default(),
        judgement: Default::default(),
    }
}

/// Adds what is known only once the sender's addresses are.
pub(super) fn describe(audit: &mut Audit, session: &Session) {
    let instances = session.remote.sender.instances.iter().filter_map(|api| api.urls().next());
    let faults: Vec<_> = session.options.faults.iter().map(ToString::to_string).collect();
    audit.configuration.extend((!faults.is_empty()).then(|| named(("chaos_faults", faults.join(",")))));
    audit.configuration.extend(
        [
            ("instances", instances.map(authority).collect::<Vec<_>>().join(", ")),
            ("receiver_addr", session.receiver.address().to_string()),
            ("receiver_public_url", session.remote.secrets.redact(&session.public_url)),
        ]
        .map(named),
    );
}

pub(super) fn skip_all(audit: &mut Audit, reason: &str) {
    audit.scenarios.iter_mut().for_each(|scenario| scenario.mark(ScenarioStatus::Skipped, reason));
}

/// Each level is held to the gate by itself, so that a fast one cannot hide a slow one.
pub(super) fn missed_gate(audit: &Audit, least: f64) -> Option<String> {
    let levels = audit.cases().filter(|(case, _)| case.scenario == AuditScenario::Load.name());
    let rates = levels.map(|(case, summary)| (&case.label, summary.throughput.unwrap_or(0.0)));
    let (label, rate) = rates.filter(|(_, rate)| *rate < least).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let [rate, least] = [rate, least].map(show_number);
    Some(format!("At {label}, load delivered {rate}/s, below the {least}/s of --min-load-throughput."))
}

fn named((name, value): (&str, String)) -> (String, String) {
    (name.to_owned(), value)
}
