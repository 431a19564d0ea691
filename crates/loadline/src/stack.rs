//! `loadline stack`: a plan's managed environment on its own.

use std::fmt::Write;

use loadline_plan::Loading;
use loadline_stack::{Backend, Cleared, Deployment, Stack, StackPlan};
use tokio_util::sync::CancellationToken;

use crate::{
    exit::{Exit, Fatal},
    flags::{RequestFlags, backend_parser},
    output, signals,
};

#[derive(Debug, clap::Subcommand)]
pub enum StackCommand {
    /// Start the services, and leave them running
    Up(StackArgs),
    /// Remove what `stack up` started, or what a killed run left
    Down(StackArgs),
    /// Print the Compose file that `--stack compose` uses
    Config {
        /// A plan file or a built-in suite
        target: String,
    },
    /// Start the services under Compose, run one of the stack's jobs among them, and remove them
    Run {
        /// A plan file or a built-in suite
        target: String,
        /// A service with `only: job`, such as a generator
        job: String,
        /// Added to the job's command
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

#[derive(Debug, clap::Args)]
pub struct StackArgs {
    /// A plan file or a built-in suite
    target: String,
    /// What runs the services [default: the plan's choice]
    #[arg(long, value_name = "BACKEND", value_parser = backend_parser())]
    stack: Option<Backend>,
}

pub async fn stack(command: StackCommand) -> Result<Exit, Fatal> {
    match command {
        StackCommand::Up(args) => {
            let Some(stack) = up(&declared(&args.target, args.stack)?, &signals::interruption()?).await? else {
                return Ok(Exit::Interrupted);
            };
            let mut text = String::new();
            for (service, url) in stack.plan().started().filter_map(|service| Some((&service.name, service.url()?))) {
                let _ = writeln!(text, "{service:<24} {url}");
            }
            output::print(text)?;
            stack.detach();
            output::progress(format_args!("Remove them with: loadline stack down {}", args.target));
        }
        StackCommand::Down(args) => {
            let project = declared(&args.target, Some(Backend::None))?.project;
            let Cleared { processes, containers, in_use } = loadline_stack::clear(&project)?;
            output::print(format_args!("Removed {processes} processes and {containers} containers of {project}.\n"))?;
            if in_use > 0 {
                output::progress("A run that is still going keeps its own stack, and removes it when it ends.");
            }
        }
        StackCommand::Config { target } => {
            output::print(loadline_stack::compose_file(&declared(&target, Some(Backend::Compose))?))?
        }
        StackCommand::Run { target, job, arguments } => {
            let (plan, interrupt) = (declared(&target, Some(Backend::Compose))?, signals::interruption()?);
            if !plan.services.iter().any(|service| service.name == job && service.address.is_none()) {
                return Err(Fatal::configuration(format_args!(
                    "the stack has no job `{job}`; name a service with `only: job`"
                )));
            }
            let Some(stack) = up(&plan, &interrupt).await? else { return Ok(Exit::Interrupted) };
            // The terminal's Ctrl-C reaches the job too, which is given time to write its report.
            let patience = async {
                interrupt.cancelled().await;
                tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            };
            let status = tokio::select! {
                status = stack.run_job(&job, &arguments) => status?.code(),
                () = patience => None,
            };
            stack.down()?;
            return Ok(Exit::from_code(status).max(if interrupt.is_cancelled() {
                Exit::Interrupted
            } else {
                Exit::Done
            }));
        }
    }
    Ok(Exit::Done)
}

fn declared(target: &str, backend: Option<Backend>) -> Result<StackPlan, Fatal> {
    let loading = Loading { deployment: Deployment { backend, standalone: true }, ..Loading::default() };
    let stack = RequestFlags::default().plan(target, &loading)?.stack;
    stack.ok_or_else(|| Fatal::configuration("this needs a plan with a `stack` section, or a built-in suite"))
}

/// `None` if the user interrupted it, in which case nothing is left running.
pub async fn up(plan: &StackPlan, interrupt: &CancellationToken) -> Result<Option<Stack>, Fatal> {
    if !plan.is_managed() {
        return Err(Fatal::configuration("the back end `none` starts nothing; use --stack process or --stack compose"));
    }
    output::progress(plan.announcement());
    let stack = interrupt.run_until_cancelled(Stack::up(plan, None)).await.transpose()?;
    stack.iter().flat_map(Stack::notes).for_each(output::progress);
    Ok(stack)
}
