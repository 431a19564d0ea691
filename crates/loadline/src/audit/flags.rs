//! The flags of `loadline audit`, and the options that they come to.

use std::{
    env,
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use clap::{
    ValueEnum,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
    value_parser,
};
use loadline_audit::{AuditOptions, AuditScenario};
use loadline_config::PlanError;
use loadline_core::{
    fault::Fault,
    units::{Rate, parse_duration, parse_positive_duration},
};
use loadline_lab::Defect;
use loadline_net::Address;
use loadline_plan::sender::{SenderFile, StackChoice, Timings};
use loadline_stack::Backend;
use secrecy::SecretString;

use crate::{flags::backend_parser, run};

const ALL: &str = "all";

fn scenarios() -> impl Iterator<Item = AuditScenario> {
    AuditScenario::ALL.into_iter().chain(AuditScenario::EXTRA)
}

#[derive(Debug, clap::Args)]
pub struct AuditArgs {
    /// A sender file, or a built-in sender: cronlite, alertmanager
    pub(super) sender: String,
    #[command(flatten)]
    scenarios: ScenarioArgs,
    #[command(flatten)]
    faults: FaultArgs,
    #[command(flatten)]
    target: SenderArgs,
    #[command(flatten)]
    receiver: ReceiverArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    safety: SafetyArgs,
    #[command(flatten)]
    pub(super) output: AuditOutputArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Scenarios")]
struct ScenarioArgs {
    /// What to run, with commas between
    #[arg(long, value_name = "NAMES", default_value = "smoke", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(scenarios().map(AuditScenario::name).chain([ALL])))]
    scenario: Vec<String>,
    /// Executions for each scenario, or for each concurrency of one
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=1_000_000))]
    sample_count: u32,
    /// The levels of `concurrent` and `load`
    #[arg(long, value_name = "N,N", default_value = "1,5,10,25,50", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    concurrency: Vec<u32>,
    /// How long a delivery may take, beyond the retries that the sender promises
    #[arg(long, value_name = "DURATION", default_value = "45s", value_parser = parse_positive_duration)]
    timeout: Duration,
    /// The time between status look-ups
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = parse_positive_duration)]
    poll_interval: Duration,
    /// The quiet period at the end, in which late duplicates are caught
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    settle: Duration,
    /// Wait out the sender's real backoff, or shorten it where the sender allows
    #[arg(long, value_name = "PROFILE", default_value = "real-policy", value_parser = ["real-policy", "fast-test"])]
    retry_profile: String,
    /// The seed of `chaos`, and of the random values in the sender file's templates
    #[arg(long, value_name = "N", default_value_t = 1)]
    random_seed: u64,
    /// How long the receiver takes to answer in `concurrent`, `load` and `capacity`
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    receiver_delay: Duration,
    /// The highest rate that `capacity` tries
    #[arg(long, value_name = "N")]
    max_rate: Option<Rate>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Faults")]
struct FaultArgs {
    /// Triggers a second, while faults are injected or neighbours are noisy
    #[arg(long, alias = "chaos-trigger-rate", value_name = "N", default_value = "10", value_parser = parse_trigger_rate)]
    trigger_rate: Rate,
    /// How long a fault lasts; in `chaos`, on average
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_positive_duration)]
    fault_duration: Duration,
    /// About how long `chaos` goes on injecting faults
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = parse_positive_duration)]
    chaos_duration: Duration,
    /// What `chaos` injects, in order, such as pause:leader:8s,kill:holder [default: drawn from --random-seed]
    #[arg(long, value_name = "KIND:TARGET[:DURATION]", value_delimiter = ',', conflicts_with = "chaos_duration")]
    chaos_faults: Vec<Fault>,
    /// Run no recurring job during faults, so that `leader-failover` does not wait for a fire
    #[arg(long)]
    no_cron: bool,
    /// Give the built-in stand-in a defect to be found; `loadline serve scheduler --help` lists them
    #[arg(long, value_name = "DEFECT", value_delimiter = ',')]
    #[arg(hide_possible_values = true, value_parser = defect_names())]
    plant: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Sender")]
struct SenderArgs {
    /// The sender's API; with several, each instance takes its turn [default: the sender file's]
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    base_url: Vec<String>,
    /// Prefer the variable that the sender file names, such as CRONLITE_API_KEY, which stays out of shell history
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new().map(SecretString::from))]
    api_key: Option<SecretString>,
    /// What callbacks are signed with; repeat it during a rotation [default: the sender file's, or a new one]
    #[arg(long, value_name = "SECRET", value_parser = NonEmptyStringValueParser::new().map(SecretString::from))]
    webhook_secret: Vec<SecretString>,
    /// Prometheus pages to scrape, without the API key [default: each instance's]
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    metrics_url: Vec<String>,
    /// Also read the sender's PostgreSQL database, in read-only transactions
    #[arg(long)]
    diagnostic: bool,
    /// For --diagnostic [default: the variable that the sender file names]
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    database_url: Option<String>,
    /// The sender's lease on a delivery. It describes a running sender, and sets a managed one's
    #[arg(long, value_name = "DURATION", env = "BENCHMARK_REQUEUE_THRESHOLD", value_parser = parse_positive_duration)]
    requeue_threshold: Option<Duration>,
    /// The sender's waits before its retries. It describes a running sender, and sets the stand-in's
    #[arg(long, value_name = "D,D", value_delimiter = ',', value_parser = parse_duration)]
    retry_backoff: Option<Vec<Duration>>,
    /// A note of how the sender dispatches, for the report
    #[arg(long, value_name = "MODE", default_value = "unknown")]
    dispatch_mode: String,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Receiver")]
struct ReceiverArgs {
    /// Where to listen [default: a free port of 127.0.0.1, or 9090 for a sender that is configured beforehand]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_listen_address)]
    receiver_addr: Option<SocketAddr>,
    /// The receiver as the sender must address it [default: where it listens]
    #[arg(long, value_name = "URL")]
    receiver_public_url: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Managed stack")]
struct StackArgs {
    /// Start the sender file's stack [default: process, unless a base URL, API key or database URL is given]
    #[arg(long, value_name = "BACKEND", value_parser = backend_parser())]
    stack: Option<Backend>,
    /// Short for --stack compose. The stack is left running afterwards
    #[arg(long, conflicts_with = "stack")]
    start_compose: bool,
    /// Remove the Compose stack afterwards; needs --allow-disruptive
    #[arg(long)]
    cleanup_environment: bool,
    /// The Compose project, which must keep the stack's prefix [default: a new one]
    #[arg(long, value_name = "NAME")]
    compose_project: Option<String>,
    /// A Compose file whose services' keys, such as image or build, replace the stack's
    #[arg(long, value_name = "FILE")]
    compose_file: Option<PathBuf>,
}

impl StackArgs {
    /// `is_running` is whether anything points to a sender that is already up.
    fn choose(
        &self,
        file: &SenderFile,
        target: &SenderArgs,
        is_running: bool,
    ) -> Result<Option<StackChoice>, PlanError> {
        let usual = if file.has_stack() && !is_running { Backend::Process } else { Backend::None };
        let backend = if self.start_compose { Backend::Compose } else { self.stack.unwrap_or(usual) };
        let (project, overrides) = (self.compose_project.clone(), self.compose_file.clone());
        let refuse = |why| Err(PlanError::new(why));
        match backend {
            Backend::None | Backend::Process if project.is_some() || overrides.is_some() => {
                refuse("--compose-project and --compose-file need --start-compose")
            }
            Backend::None => Ok(None),
            _ if !target.base_url.is_empty() => refuse("a managed stack has its own addresses; leave out --base-url"),
            Backend::Compose if target.database_url.is_some() => {
                refuse("a Compose stack has its own database; leave out --database-url")
            }
            _ => Ok(Some(StackChoice { backend, project, overrides })),
        }
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Safety")]
struct SafetyArgs {
    /// Allow what can disturb the sender's other users, such as `load` and faults
    #[arg(long)]
    allow_disruptive: bool,
    /// Allow a sender or database that is not on a loopback address
    #[arg(long)]
    allow_non_local: bool,
    /// Do not delete the jobs that the audit creates
    #[arg(long)]
    keep_data: bool,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct AuditOutputArgs {
    /// Where the four files go
    #[arg(long, value_name = "DIR", default_value = "benchmark-output")]
    pub output: PathBuf,
    /// Print the record, and nothing else, on standard output
    #[arg(long)]
    pub json: bool,
    /// Also write the verdict as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Exit with 3, not 1, on a critical finding
    #[arg(long)]
    pub fail_on_correctness: bool,
    /// Exit with 4 if any level of `load` delivers fewer a second; 0 is off
    #[arg(long, value_name = "N", value_parser = parse_throughput)]
    min_load_throughput: Option<f64>,
}

fn defect_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Defect::value_variants().iter().filter_map(Defect::to_possible_value))
}

fn parse_trigger_rate(text: &str) -> Result<Rate, &'static str> {
    text.parse().ok().filter(|rate: &Rate| rate.get() <= 5000.0).ok_or("give a rate above 0, and at most 5000")
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, String> {
    let first = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    first.ok_or_else(|| "give a host and a port, such as 127.0.0.1:9090, or 0.0.0.0:9090 for every interface".into())
}

fn parse_throughput(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.0).ok_or("give a number from 0 up, such as 50")
}

impl AuditArgs {
    pub(super) fn options(&self, file: &SenderFile) -> Result<AuditOptions, PlanError> {
        let Self { scenarios, faults, target, receiver, safety, output, .. } = self;
        let address = |flag, text: &String| Address::parse(text).map_err(|why| PlanError::flag(flag, why));
        let variable = |name: &Option<String>| {
            Some(env::var(name.as_ref()?).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
        };
        target.base_url.iter().try_for_each(|url| address("--base-url", url).map(drop))?;
        let public_url = receiver.receiver_public_url.as_ref().map(|url| address("--receiver-public-url", url));
        let mut chosen = Vec::new();
        for name in &scenarios.scenario {
            let named =
                self::scenarios().filter(|it| name == it.name() || (name == ALL && AuditScenario::ALL.contains(it)));
            chosen.extend(named.filter(|scenario| !chosen.contains(scenario)).collect::<Vec<_>>());
        }
        let api_key = target.api_key.clone().or_else(|| variable(&file.variables().api_key).map(Into::into));
        let database_url = target.database_url.clone().or_else(|| variable(&file.variables().database_url));
        let is_running = !target.base_url.is_empty() || api_key.is_some() || database_url.is_some();
        let stack = self.stack.choose(file, target, is_running)?;
        let labels = run::labels();
        Ok(AuditOptions {
            scenarios: chosen,
            base_urls: target.base_url.clone(),
            // The variables are those of a real sender, whose key and database a managed stack must not be given.
            api_key: if stack.is_some() { target.api_key.clone() } else { api_key },
            webhook_secrets: target.webhook_secret.clone(),
            metrics_urls: target
                .metrics_url
                .iter()
                .map(|url| address("--metrics-url", url))
                .collect::<Result<_, _>>()?,
            database_url: if stack.is_some() { target.database_url.clone() } else { database_url },
            diagnostic: target.diagnostic,
            receiver_address: receiver.receiver_addr,
            receiver_public_url: public_url.transpose()?.map(|address| address.url),
            receiver_host: None,
            stack,
            cleanup_environment: self.stack.cleanup_environment,
            sample_count: scenarios.sample_count,
            concurrency: scenarios.concurrency.clone(),
            timings: Timings {
                timeout: scenarios.timeout,
                lease: target.requeue_threshold,
                backoff: target.retry_backoff.clone(),
                fast_test: scenarios.retry_profile == "fast-test",
                stand_in: false,
            },
            poll_interval: scenarios.poll_interval,
            settle: scenarios.settle,
            seed: scenarios.random_seed,
            trigger_rate: faults.trigger_rate,
            receiver_delay: scenarios.receiver_delay,
            max_rate: scenarios.max_rate,
            faults: faults.chaos_faults.clone(),
            fault_duration: faults.fault_duration,
            chaos_duration: faults.chaos_duration,
            no_cron: faults.no_cron,
            planted: faults.plant.clone(),
            min_load_throughput: output.min_load_throughput.filter(|least| *least > 0.0),
            dispatch_mode: target.dispatch_mode.clone(),
            keep_data: safety.keep_data,
            allow_disruptive: safety.allow_disruptive,
            allow_non_local: safety.allow_non_local,
            git_revision: labels.git_revision,
            command: labels.command,
        })
    }
}
