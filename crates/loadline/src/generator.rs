//! `loadline generator`, and how a run's command line and inputs get to it.

use std::{env, ffi::OsStr, os::unix::ffi::OsStrExt, time::Duration};

use clap::Parser;
use loadline_core::units::parse_positive_duration;
use loadline_engine::serve_controller;
use loadline_plan::{Inputs, Plan};

use crate::{
    Cli, Command,
    exit::{Exit, Fatal},
    run::RunArgs,
    signals,
};

const COMMAND_LINE: &str = "command line";

#[derive(Debug, clap::Args)]
pub struct GeneratorArgs {
    /// End if the controller is silent for this long outside a stage
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration, default_value = "60s")]
    wait: Duration,
}

pub async fn serve(args: GeneratorArgs) -> Result<Exit, Fatal> {
    match signals::interruption()?.run_until_cancelled(serve_controller(args.wait, compile)).await {
        Some(served) => served.map(|()| Exit::Done).map_err(Fatal::setup),
        None => Err(Fatal::setup("it was stopped by a signal")),
    }
}

/// This command's plan, and all that a generator needs to [`compile`] the same.
pub fn plan_with_inputs(args: &RunArgs) -> Result<(Plan, Inputs), Fatal> {
    let (plan, mut inputs) = Inputs::note(|| args.plan());
    let words: Vec<_> = env::args_os().map(|word| word.as_bytes().to_vec()).collect();
    inputs.0.insert(COMMAND_LINE.to_owned(), words.join(&0).into());
    Ok((plan?, inputs))
}

fn compile(inputs: Inputs) -> Result<Plan, String> {
    let words = inputs.0.get(COMMAND_LINE).cloned().unwrap_or_default();
    match Cli::try_parse_from(words.split(|byte| *byte == 0).map(OsStr::from_bytes)).map(|cli| cli.command) {
        Ok(Command::Run { args, .. } | Command::Discover(args)) => {
            inputs.replay(|| args.plan()).map_err(|error| error.to_string())
        }
        _ => Err("the command line is not that of a run".to_owned()),
    }
}
