//! `loadline demo`: discovers a server whose capacity is known, and prints the truth beside the finding.

use std::{env, process::Stdio};

use loadline_core::{
    record::Profile,
    units::{show_number, show_percent},
};
use loadline_plan::{Plan, RequestFlags};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    exit::{Exit, Fatal},
    output,
    run::{LoadArgs, OutputArgs, measure},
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
    let interrupt = signals::interruption()?;
    let (mut server, url) =
        start_queue().await.map_err(|error| Fatal::setup(format_args!("cannot start the demo's server: {error}")))?;
    let truth = format!("{SLOTS} slots of {SERVICE_MILLIS} ms each, so {}/s", show_number(CAPACITY));
    output::progress(format_args!("The demo's server has {truth}. The search is not told that."));

    let plan = Plan::from_url(&url, &RequestFlags::default())?;
    let options = LoadArgs::default().options(Some(Profile::Discover), &args.output);
    let saved = measure(&plan, &plan.scenarios[0], &options, &args.output.output, &interrupt).await;
    // It has already ended if this fails.
    let _ = server.kill().await;
    let saved = saved?;

    let miss = saved.report.last_stable_rate / CAPACITY - 1.0;
    let side = if miss < 0.0 { "below" } else { "above" };
    let mut answer = saved.answer.clone();
    answer.row("True capacity", &format!("{truth}; the last stable rate is {} {side} that", show_percent(miss.abs())));
    saved.print(&answer, args.output.json)?;
    args.output.write_junit([&saved.report])?;
    Ok(saved.exit.max(if miss.abs() <= TOLERANCE { Exit::Done } else { Exit::Invalid }))
}

/// A process of its own, so that it is observed as any target would be.
async fn start_queue() -> std::io::Result<(Child, String)> {
    let mut server = Command::new(env::current_exe()?)
        .args(["serve", "queue", "--port=0", "--exit-on-stdin-close"])
        .args([format!("--slots={SLOTS}"), format!("--service-time={SERVICE_MILLIS}ms")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        // Out of reach of the terminal's Ctrl-C, or its exit would be reported as the target's crash.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    let mut line = String::new();
    if let Some(stdout) = &mut server.stdout {
        BufReader::new(stdout).read_line(&mut line).await?;
    }
    let url = line
        .trim()
        .strip_prefix("listening on ")
        .ok_or_else(|| std::io::Error::other("it ended before it was ready"))?;
    Ok((server, url.to_owned()))
}
