//! `loadline audit`.

mod flags;

use loadline_audit::{AuditError, AuditOptions, Auditor};
use loadline_history::{Audit, ScenarioStatus};
use loadline_plan::sender::SenderFile;
use loadline_report::{Sinks, audit as report};
use tokio_util::sync::CancellationToken;

pub use self::flags::AuditArgs;
use self::flags::AuditOutputArgs;
use crate::{
    exit::{Exit, Fatal},
    output, signals, view,
};

/// Runs an audit and saves it. Also gives its answer, and whether the saving went well.
pub async fn perform(
    file: &SenderFile,
    options: AuditOptions,
    mut sinks: Sinks,
    interrupt: &CancellationToken,
) -> Result<(Audit, String, Exit), Fatal> {
    let auditor = Auditor::prepare(file, options)?;
    let audit = auditor.run(interrupt, &mut sinks).await?;
    // The answer is still worth printing when the disk has filled up.
    let saving = sinks.errors().into_iter().map(|error| Fatal::from(error).report()).fold(Exit::Done, Exit::max);
    let mut summary = output::answer(&report::answer(&audit));
    if saving == Exit::Done {
        summary += &format!("\nReport: {}\n", sinks.directory().join(report::HTML_FILE).display());
    }
    Ok((audit, summary, saving))
}

pub async fn audit(args: Box<AuditArgs>) -> Result<Exit, Fatal> {
    let AuditOutputArgs { output, json, junit, fail_on_correctness, .. } = &args.output;
    // First, so that no earlier verdict is left in the JUnit file if this audit cannot begin.
    let sinks = view::sinks(output, junit.as_deref())?;
    let file = SenderFile::load(&args.sender)?;
    let (audit, summary, saving) = perform(&file, args.options(&file)?, sinks, &signals::interruption()?).await?;
    if *json {
        output::progress(summary.trim_end());
        output::write(|out| report::write_json(&audit, out))?;
    } else {
        output::print(summary)?;
    }
    Ok(saving.max(exit(&audit, *fail_on_correctness)))
}

fn exit(audit: &Audit, fail_on_correctness: bool) -> Exit {
    match audit.status() {
        _ if audit.interrupted => Exit::Interrupted,
        _ if fail_on_correctness && audit.has_critical_finding() => Exit::CriticalFinding,
        _ if !audit.errors.is_empty() => Exit::SetupFailed,
        ScenarioStatus::Failed => Exit::SetupFailed,
        ScenarioStatus::Inconclusive | ScenarioStatus::Skipped => Exit::Invalid,
        ScenarioStatus::Passed if audit.missed_gate.is_some() => Exit::GateMissed,
        ScenarioStatus::Passed => Exit::Done,
    }
}

impl From<AuditError> for Fatal {
    fn from(error: AuditError) -> Self {
        if error.is_configuration() { Self::configuration(error) } else { Self::setup(error) }
    }
}
