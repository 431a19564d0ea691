//! `loadline demo`: discovers a server whose capacity is known, and audits a scheduler with a planted loss.

use clap::Parser;
use loadline_core::{
    delivery::Code,
    record::Profile,
    units::{show_number, show_percent},
};
use loadline_plan::{Plan, yaml::Source};

use crate::{
    audit::{self, AuditArgs},
    exit::{Exit, Fatal},
    output,
    run::{LoadArgs, Measured, OutputArgs, measure},
    signals,
};

const SLOTS: u32 = 10;
const SERVICE_MILLIS: u32 = 25;
const CAPACITY: f64 = (SLOTS * 1000 / SERVICE_MILLIS) as f64;
/// The demo has found what was planted when it is this close.
const TOLERANCE: f64 = 0.1;
const AUDIT: &str = "audit cronlite --stack=process --scenario=crash-recovery --allow-disruptive \
                     --plant=mark-before-send --requeue-threshold=3s --fault-duration=2s --trigger-rate=20 \
                     --retry-backoff=1s --timeout=10s --output";

#[derive(Parser)]
struct AuditLine {
    #[command(flatten)]
    args: AuditArgs,
}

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
    let plan = Plan::from_source(&Source::new("demo", text), &|_| None)?;
    let truth = format!("{SLOTS} slots of {SERVICE_MILLIS} ms each, so {}/s", show_number(CAPACITY));
    output::progress(format_args!("The demo's server has {truth}. The search is not told that."));

    let (options, interrupt) =
        (LoadArgs::default().options(Some(Profile::Discover), &args.output), signals::interruption()?);
    let saved = match measure(&plan, &plan.scenarios[0], &options, &args.output.output, &interrupt).await? {
        Measured::Saved(saved) => saved,
        Measured::NotStarted(error) => return Err(error.into()),
        Measured::Skipped(_) | Measured::Interrupted => return Ok(Exit::Interrupted),
    };
    args.output.write_junit(std::slice::from_ref(&saved.report))?;

    let miss = saved.report.last_stable_rate / CAPACITY - 1.0;
    let side = if miss < 0.0 { "below" } else { "above" };
    let mut answer = saved.answer.clone();
    answer.row("True capacity", &format!("{truth}; the last stable rate is {} {side} that", show_percent(miss.abs())));
    saved.print(&answer, args.output.json)?;
    if interrupt.is_cancelled() {
        return Ok(Exit::Interrupted);
    }

    output::progress("\nNext, a scheduler with a planted defect: it calls a crashed instance's work delivered.");
    let words = AUDIT.split_whitespace().map(Into::into).chain([saved.directory.join("audit").into_os_string()]);
    let (audit, summary, saving) = audit::perform(&AuditLine::parse_from(words).args, &interrupt).await?;
    let lost = audit.findings().iter().filter(|finding| finding.code == Code::MissingCallback).count();
    let found = findings(miss, lost);
    if args.output.json {
        output::progress(format_args!("{summary}{found}"));
    } else {
        output::print(format_args!("\n{summary}{found}\n"))?;
    }
    Ok(saved.exit.max(saving).max(match audit.interrupted {
        true => Exit::Interrupted,
        false if !audit.errors.is_empty() => Exit::SetupFailed,
        false if miss.abs() <= TOLERANCE && lost > 0 => Exit::Done,
        false => Exit::Invalid,
    }))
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
