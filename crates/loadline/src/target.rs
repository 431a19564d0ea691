//! What to send to: the arguments that `probe`, `run` and `discover` share, and the plan that they build.

use std::{path::PathBuf, time::Duration};

use loadline_core::units::{parse_bytes, parse_positive_duration};
use loadline_plan::{Loading, Plan};
use loadline_stack::{Backend, Deployment};

use crate::{
    exit::Fatal,
    flags::{ProtocolFlags, RequestFlags, backend_parser},
};

#[derive(Debug, Default, clap::Args)]
pub struct TargetArgs {
    /// A URL, a plan file or the built-in suite `searchbase`
    #[arg(required_unless_present = "mcp_command")]
    pub target: Option<String>,
    /// The plan's scenarios to run: names of scenarios or groups with commas between, or `all`
    #[arg(long, value_name = "NAMES")]
    pub scenario: Option<String>,
    /// For a built-in suite: a directory of scenario files to use in place of its own
    #[arg(long, value_name = "DIR")]
    pub scenarios: Option<PathBuf>,
    /// What runs the plan's services [default: the plan's choice]
    #[arg(long, value_name = "BACKEND", value_parser = backend_parser())]
    pub stack: Option<Backend>,
    /// Give up on a request this long after it was due [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    pub timeout: Option<Duration>,
    /// Cut a response, as sent or as decompressed, at this size [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    pub max_body: Option<u64>,
    /// Allow addresses that are neither loopback nor private
    #[arg(long)]
    pub allow_non_local: bool,
    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub streams: ProtocolFlags,
}

impl TargetArgs {
    /// The plan, with only the scenarios that were asked for.
    pub fn plan(&self) -> Result<Plan, Fatal> {
        let loading = Loading {
            deployment: Deployment { backend: self.stack, standalone: false },
            scenario_files: self.scenarios.clone(),
            ..Loading::default()
        };
        let mut plan = match self.target.as_deref() {
            Some(target) if !self.streams.are_given() => self.request.plan(target, &loading)?,
            _ if self.stack.is_some_and(|backend| backend != Backend::None) => {
                return Err(Fatal::configuration(
                    "--stack needs a plan; in one, use `sse`, `mcp` and `idle` for these flags",
                ));
            }
            url => self.streams.plan(url, &self.request)?,
        };
        plan.scenarios = plan.select(self.scenario.as_deref())?.into_iter().cloned().collect();
        plan.timeout = self.timeout.unwrap_or(plan.timeout);
        plan.connections.max_body = self.max_body.or(plan.connections.max_body);
        plan.connections.allow_non_local = self.allow_non_local;
        Ok(plan)
    }
}
