//! `loadline demo`: discovers a server whose capacity is known, and audits a scheduler with a planted loss.

use std::time::Duration;

use loadline_audit::{AuditOptions, AuditScenario};
use loadline_config::yaml::YamlFile;
use loadline_core::{
    record::Profile,
    units::{Rate, show_number, show_percent},
};
use loadline_engine::{Measured, Runner};
use loadline_history::Code;
use loadline_plan::{
    Overrides, Plan, RunSpec,
    sender::{SenderFile, StackChoice, Timings},
};
use loadline_stack::Backend;

use crate::{
    audit,
    exit::{Exit, Fatal},
    output,
    run::{self, OutputArgs},
    signals, view,
};

const SLOTS: u32 = 10;
const SERVICE_MILLIS: u32 = 25;
const CAPACITY: f64 = (SLOTS * 1000 / SERVICE_MILLIS) as f64;
/// The demo has found what was planted when it is this close.
const TOLERANCE: f64 = 0.1;
#[derive(Debug, clap::Args)]
pub struct DemoArgs {
    #[command(flatten)]
    output: OutputArgs,
}

pub async fn demo(args: DemoArgs) -> Result<Exit, Fatal> {
    let text = format!(
        "stack: {{services: {{queue: {{command: [loadline, serve, queue, --listen, '{{{{ stack.listen }}}}', \
         --slots={SLOTS}, --service-time={SERVICE_MILLIS}ms]}}}}}}\n\
         operations: {{get: {{http: '{{{{ targets.queue }}}}/'}}}}"
    );
    let plan = Plan::from_source(&YamlFile::new("demo", text), &|_| None)?;
    let truth = format!("{SLOTS} slots of {SERVICE_MILLIS} ms each, so {}/s", show_number(CAPACITY));
    output::progress(format_args!("The demo's server has {truth}. The search is not told that."));

    let overrides = Overrides {
        profile: Some(Profile::Discover),
        seed: run::new_seed(),
        labels: args.output.labels(),
        ..Overrides::default()
    };
    let spec = RunSpec::resolve(&plan, plan.scenarios[0].clone(), &overrides).map_err(Fatal::configuration)?;
    let interrupt = signals::interruption()?;
    let finished = match Runner::new(args.output.sinks()?, interrupt.clone()).measure(spec).await? {
        Measured::Finished(finished) => *finished,
        Measured::NotStarted(error) => return Err(error.into()),
        Measured::Skipped(_) | Measured::Interrupted => return Ok(Exit::Interrupted),
    };
    let (miss, directory) = (finished.report.last_stable_rate / CAPACITY - 1.0, finished.directory.join("audit"));
    let side = if miss < 0.0 { "below" } else { "above" };
    let comparison = format!("{truth}; the last stable rate is {} {side} that", show_percent(miss.abs()));
    let exit = run::conclude(finished, args.output.json, |answer| answer.row("True capacity", &comparison))?;
    if interrupt.is_cancelled() {
        return Ok(Exit::Interrupted);
    }

    output::progress("\nNext, a scheduler with a planted defect: it calls a crashed instance's work delivered.");
    let sender = SenderFile::load("cronlite")?;
    let (audit, summary, saving) =
        audit::perform(&sender, crash_with_loss(), view::sinks(&directory, None)?, &interrupt).await?;
    let lost = audit.findings().iter().filter(|finding| finding.code == Code::MissingCallback).count();
    let found = findings(miss, lost);
    if args.output.json {
        output::progress(format_args!("{summary}{found}"));
    } else {
        output::print(format_args!("\n{summary}{found}\n"))?;
    }
    Ok(exit.max(saving).max(match audit.interrupted {
        true => Exit::Interrupted,
        false if !audit.errors.is_empty() => Exit::SetupFailed,
        false if miss.abs() <= TOLERANCE && lost > 0 => Exit::Done,
        false => Exit::Invalid,
    }))
}

/// A crash of the built-in scheduler, with waits so short that it takes seconds.
fn crash_with_loss() -> AuditOptions {
    let (seconds, labels) = (Duration::from_secs, run::labels());
    AuditOptions {
        scenarios: vec![AuditScenario::CrashRecovery],
        stack: Some(StackChoice { backend: Backend::Process, project: None, overrides: None }),
        allow_disruptive: true,
        planted: vec!["mark-before-send".to_owned()],
        timings: Timings {
            timeout: seconds(10),
            lease: Some(seconds(3)),
            backoff: Some(vec![seconds(1)]),
            ..Timings::default()
        },
        fault_duration: seconds(2),
        trigger_rate: Rate::clamped(20.0),
        poll_interval: Duration::from_millis(100),
        settle: seconds(3),
        seed: 1,
        sample_count: 10,
        concurrency: vec![1],
        dispatch_mode: "unknown".to_owned(),
        git_revision: labels.git_revision,
        command: labels.command,
        ..AuditOptions::default()
    }
}

/// The last lines, which say why the demo exits as it does. The audit's own verdict is a failure by design.
fn findings(miss: f64, lost: usize) -> String {
    let limit = match miss.abs() <= TOLERANCE {
        true => format!("The planted limit was found, to within {}.", show_percent(miss.abs())),
        false => format!(
            "The planted limit was not found to within {}. Other work on this machine can cause that; try again when \
             it is quiet.",
            show_percent(TOLERANCE)
        ),
    };
    let loss = match lost {
        0 => "The planted loss was not found.".to_owned(),
        _ => format!("The planted loss was found: {lost} accepted, called delivered and never sent."),
    };
    format!("\n{limit}\n{loss}\nNext, try a service of your own: loadline discover http://localhost:8080/")
}
