//! The `loadline` command: arguments, terminal views and exit codes.

mod audit;
mod compare;
mod demo;
mod exit;
mod generator;
mod init;
mod matrix;
mod output;
mod placement;
mod probe;
mod report;
mod run;
mod signals;
mod stack;
mod target;
mod view;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use exit::{Exit, Fatal};
use loadline_core::record::Profile;

/// Finds how much load a service can safely carry, and what gives out first.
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
    #[command(
        after_help = "Examples:\n  loadline run http://localhost:8080/ --rate 200 --duration 30s --slo p95=50ms\n  \
                            loadline run http://localhost:8080/ --rate max --connections 64"
    )]
    Run {
        /// What to run [default: fixed with --rate, else smoke]
        #[arg(long, value_parser = run::profile_parser())]
        profile: Option<Profile>,
        #[command(flatten)]
        args: run::RunArgs,
    },
    /// Find the safe capacity and what gives out first
    #[command(after_help = "Examples:\n  loadline discover http://localhost:8080/\n  \
                            loadline discover http://localhost:8080/orders -d @order.json --slo p95=200ms,errors=1%")]
    Discover(run::RunArgs),
    /// Discover the capacity in every cell of a grid of CPU and memory limits
    #[command(after_help = "Examples:\n  loadline matrix shop.yaml --cpus 0.5,1,2 --ram-gib 1,2 --need 500\n  \
                            loadline matrix searchbase --dry-run")]
    Matrix(matrix::MatrixArgs),
    /// Start or remove a plan's services on their own
    #[command(subcommand)]
    Stack(stack::StackCommand),
    /// Show saved runs side by side, or judge a candidate against a baseline
    #[command(after_help = "Examples:\n  loadline compare results/small results/large\n  \
                            loadline compare --baseline results/main --candidate results/branch --markdown")]
    Compare(compare::CompareArgs),
    /// Render a saved run again, or judge it under another --slo without new load
    Report(report::ReportArgs),
    /// Write a starter plan from a URL, a pasted curl command or a built-in suite
    #[command(after_help = "Examples:\n  loadline init http://localhost:8080/orders -d @order.json\n  \
                            pbpaste | loadline init --output shop.yaml")]
    Init(init::InitArgs),
    /// Print the JSON Schema of plan files or sender files, for editors
    Schema {
        #[arg(default_value = "plan", value_parser = ["plan", "sender"])]
        kind: String,
    },
    /// Check that a webhook or job system delivers everything, once, signed and on time
    #[command(after_help = "Examples:\n  loadline audit cronlite\n  \
                            loadline audit sender.yaml --scenario smoke,retry --fail-on-correctness")]
    Audit(Box<audit::AuditArgs>),
    /// Run a built-in target or helper
    #[command(subcommand)]
    Serve(loadline_lab::Role),
    /// Send load for a controller on standard input and output; --on starts this
    #[command(hide = true)]
    Generator(generator::GeneratorArgs),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Demo(args) => block_on(demo::demo(args)),
        Command::Probe(args) => block_on(probe::probe(args)),
        Command::Run { profile, args } => block_on(run::run(profile, args)),
        Command::Discover(args) => block_on(run::run(Some(Profile::Discover), args)),
        Command::Matrix(args) => block_on(matrix::matrix(args)),
        Command::Stack(command) => block_on(stack::stack(command)),
        Command::Compare(args) => compare::compare(&args),
        Command::Report(args) => report::report(&args),
        Command::Init(args) => init::init(args),
        Command::Schema { kind } if kind == "sender" => {
            output::print(loadline_plan::sender::SenderFile::schema()).map(|()| Exit::Done)
        }
        Command::Schema { .. } => output::print(loadline_plan::PlanFile::schema()).map(|()| Exit::Done),
        Command::Audit(args) => block_on(audit::audit(args)),
        Command::Generator(args) => block_on(generator::serve(args)),
        Command::Serve(role) => loadline_lab::serve(role).map(|()| Exit::Done).map_err(Fatal::from),
    };
    outcome.unwrap_or_else(Fatal::report).into()
}

fn block_on(command: impl Future<Output = Result<Exit, Fatal>>) -> Result<Exit, Fatal> {
    let runtime = loadline_load::local_runtime().map_err(Fatal::setup)?;
    let outcome = runtime.block_on(command);
    // A name lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
