//! `loadline audit`.

mod flags;

use loadline_core::delivery::{Audit, ScenarioStatus};
use loadline_engine::audit::{AuditError, Auditor};
use loadline_plan::sender::SenderFile;
use loadline_report::audit as report;
use tokio_util::sync::CancellationToken;

pub use self::flags::AuditArgs;
use self::flags::OutputArgs;
use crate::{
    exit::{Exit, Fatal},
    output, signals,
};

/// Runs an audit and saves it. Also gives its answer, and whether the saving went well.
pub async fn perform(args: &AuditArgs, interrupt: &CancellationToken) -> Result<(Audit, String, Exit), Fatal> {
    let file = SenderFile::load(&args.sender)?;
    let auditor = Auditor::prepare(&file, args.options(&file)?)?;
    let directory = &args.output.output;
    report::prepare(directory)?;
    let progress = |line: &str| output::progress(output::printable(line));
    let audit = auditor.run(interrupt, &progress).await?;

    // The answer is still worth printing when the disk has filled up.
    let saving = report::save(&audit, directory).map_or_else(|error| Fatal::from(error).report(), |()| Exit::Done);
    let mut summary = output::answer(&report::answer(&audit));
    if saving == Exit::Done {
        summary += &format!("\nReport: {}\n", directory.join(report::HTML_FILE).display());
    }
    Ok((audit, summary, saving))
}

pub async fn audit(args: Box<AuditArgs>) -> Result<Exit, Fatal> {
    let (audit, summary, saving) = perform(&args, &signals::interruption()?).await?;
    let OutputArgs { json, fail_on_correctness, .. } = &args.output;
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
