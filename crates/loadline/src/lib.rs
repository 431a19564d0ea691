//! The `loadline` command: arguments, terminal views and exit codes. It is a library only so that tests and the
//! fuzzer can reach its parsers.

mod audit;
mod compare;
mod demo;
mod exit;
pub mod flags;
mod generator;
mod init;
mod manual;
mod matrix;
mod output;
mod placement;
mod probe;
mod redact;
mod report;
mod run;
mod signals;
mod stack;
pub mod starter;
mod target;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use exit::{Exit, Fatal};
use loadline_core::record::Profile;

/// Finds how much load a service can safely carry, and whether a webhook system loses deliveries.
#[derive(Debug, Parser)]
#[command(name = "loadline", version, max_term_width = 120, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Discover a built-in server's known capacity, then catch a planted loss in a crashing scheduler
    Demo(demo::DemoArgs),
    /// Send each operation once, and show the exchange, its timings and its checks
    Probe(probe::ProbeArgs),
    /// Run a smoke test, a fixed rate, a discovery, a soak or a spike
    Run {
        /// What to run [default: fixed with --rate, else smoke]
        #[arg(long, value_parser = run::profile_parser())]
        profile: Option<Profile>,
        #[command(flatten)]
        args: run::RunArgs,
    },
    /// Find the safe capacity and what gives out first
    Discover(run::RunArgs),
    /// Discover the capacity in every cell of a grid of CPU and memory limits
    Matrix(matrix::MatrixArgs),
    /// Start or remove a plan's services on their own
    #[command(subcommand)]
    Stack(stack::StackCommand),
    /// Show saved runs side by side, or judge a candidate against a baseline
    Compare(compare::CompareArgs),
    /// Render a saved run or audit again, or judge a run under another --slo without new load
    Report(report::ReportArgs),
    /// Write a starter plan from a URL, a pasted curl command or a built-in suite
    Init(init::InitArgs),
    /// Check that a webhook or job system delivers everything, once, signed and on time
    Audit(Box<audit::AuditArgs>),
    /// Run a built-in target or helper
    #[command(subcommand)]
    Serve(loadline_lab::Role),
    #[command(flatten)]
    Manual(manual::ManualCommand),
    /// Send load for a controller on standard input and output; --on starts this
    #[command(hide = true)]
    Generator(generator::GeneratorArgs),
}

fn definition() -> clap::Command {
    manual::with_examples(Cli::command())
}

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit());
    let outcome = match cli.command {
        Command::Demo(args) => block_on(demo::demo(args)),
        Command::Probe(args) => block_on(probe::probe(args)),
        Command::Run { profile, args } => block_on(run::run(profile, args)),
        Command::Discover(args) => block_on(run::run(Some(Profile::Discover), args)),
        Command::Matrix(args) => block_on(matrix::matrix(args)),
        Command::Stack(command) => block_on(stack::stack(command)),
        Command::Compare(args) => compare::compare(&args),
        Command::Report(args) => report::report(&args),
        Command::Init(args) => init::init(args),
        Command::Audit(args) => block_on(audit::audit(args)),
        Command::Generator(args) => block_on(generator::serve(args)),
        Command::Serve(role) => loadline_lab::serve(role).map(|()| Exit::Done).map_err(Fatal::from),
        Command::Manual(command) => manual::manual(command, definition()),
    };
    outcome.unwrap_or_else(Fatal::report).into()
}

fn block_on(command: impl Future<Output = Result<Exit, Fatal>>) -> Result<Exit, Fatal> {
    let runtime = loadline_net::local_runtime().map_err(Fatal::setup)?;
    let outcome = runtime.block_on(command);
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
