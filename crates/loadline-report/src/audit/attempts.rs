//! `benchmark-results.csv`: a row for each attempt, or for an execution that had none.

use std::io::{self, Write};

use loadline_core::moment::Moment;
use loadline_history::{Attempt, Audit, Delivery, Index, Measure, TriggerOutcome};

use crate::spreadsheet::{decimal, text, whole};

const FACTS: [&str; 20] = [
    "run_id",
    "scenario",
    "correlation_id",
    "job_id",
    "execution_id",
    "attempt_id",
    "attempt",
    "status_code",
    "signature_valid",
    "duplicate",
    "warmup",
    "trigger_type",
    "final_status",
    "error_class",
    "scheduled_at",
    "fired_at",
    "execution_created_at",
    "attempt_started_at",
    "attempt_finished_at",
    "receiver_arrived_at",
];

const MEASURES: [Measure; 8] = [
    Measure::ApiTriggerLatency,
    Measure::SchedulerLag,
    Measure::QueueWait,
    Measure::ClaimToDispatch,
    Measure::WebhookRtt,
    Measure::ReceiverProcessing,
    Measure::TerminalPersistenceLag,
    Measure::EndToEndDelivery,
];

pub(super) fn write(audit: &Audit, index: &Index, out: &mut impl Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(FACTS.into_iter().chain(MEASURES.map(Measure::name)).chain(["measurement_provenance"]))?;
    for delivery in index.samples() {
        let mut attempts = delivery.attempts();
        if attempts.is_empty() {
            attempts.push(Attempt::default());
        }
        for &attempt in &attempts {
            let own = attempt.measurements(&attempts, &audit.history, &audit.promises);
            let all = [&delivery.measurements()[..], &own].concat();
            let shown = MEASURES.iter().filter_map(|shown| all.iter().find(|(measure, _)| measure == shown));
            let provenance = shown.clone().map(|(measure, it)| format!("{}={}", measure.name(), it.provenance.name()));
            let provenance = provenance.collect::<Vec<_>>().join(";");
            let values = shown.map(|(_, measurement)| decimal(measurement.value_ms, 3));
            writer.write_record(facts(audit, delivery, attempt).into_iter().chain(values).chain([provenance]))?;
        }
    }
    writer.flush()
}

fn facts(audit: &Audit, Delivery { execution, case, .. }: Delivery, attempt: Attempt) -> [String; FACTS.len()] {
    let name = |name: Option<&str>| name.map(text).unwrap_or_default();
    let time = |time: Option<Moment>| time.map(|time| time.to_string()).unwrap_or_default();
    let Attempt { callback, stored, .. } = attempt;
    let attempt_id =
        callback.and_then(|it| it.attempt_id.as_deref()).or(stored.and_then(|it| it.attempt_id.as_deref()));
    let failed = execution.trigger.as_ref().filter(|it| it.outcome != TriggerOutcome::Accepted && attempt.number == 0);
    let trigger_error = failed.map(|it| format!("trigger_{}", it.error.as_deref().unwrap_or("unanswered")));
    [
        audit.run_id.clone(),
        case.scenario.clone(),
        name(execution.correlation_id.as_deref()),
        name(case.job_id.as_deref()),
        name(execution.id.as_deref()),
        name(attempt_id),
        whole(Some(attempt.number as u64).filter(|number| *number > 0)),
        whole(attempt.status_code().map(u64::from)),
        callback.and_then(|it| it.signature.is_valid()).map(|valid| valid.to_string()).unwrap_or_default(),
        attempt.duplicate.to_string(),
        execution.warmup.to_string(),
        execution.trigger_type().to_owned(),
        name(execution.status.as_ref().map(|status| &*status.text)),
        name(attempt.error_class().or(trigger_error.as_deref())),
        time(execution.times.scheduled_at),
        time(execution.times.fired_at),
        time(execution.times.created_at),
        time(stored.and_then(|stored| stored.started_at)),
        time(stored.and_then(|stored| stored.finished_at)),
        time(callback.map(|callback| callback.arrived_at)),
    ]
}
