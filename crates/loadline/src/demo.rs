//! `loadline demo`: discovers a server whose capacity is known, and prints the truth beside the finding.

use loadline_core::{
    record::Profile,
    units::{show_number, show_percent},
};
use loadline_plan::{Plan, yaml::Source};

use crate::{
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
    Ok(saved.exit.max(if miss.abs() <= TOLERANCE { Exit::Done } else { Exit::Invalid }))
}
