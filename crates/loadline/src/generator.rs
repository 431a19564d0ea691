//! `loadline generator`.

use std::time::Duration;

use loadline_core::units::parse_positive_duration;
use loadline_engine::serve_controller;

use crate::{
    exit::{Exit, Fatal},
    signals,
};

#[derive(Debug, clap::Args)]
pub struct GeneratorArgs {
    /// End if the controller is silent for this long outside a stage
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration, default_value = "60s")]
    wait: Duration,
}

pub async fn serve(args: GeneratorArgs) -> Result<Exit, Fatal> {
    match signals::interruption()?.run_until_cancelled(serve_controller(args.wait)).await {
        Some(served) => served.map(|()| Exit::Done).map_err(Fatal::setup),
        None => Err(Fatal::setup("it was stopped by a signal")),
    }
}
