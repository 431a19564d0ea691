//! `loadline run` and `loadline discover`.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{CommandFactory, builder::TypedValueParser, value_parser};
use loadline_core::{
    objective::Slo,
    record::{Profile, Report},
    schedule::Arrivals,
    tally::MOST_IN_FLIGHT,
    units::{Rate, parse_duration, parse_positive_duration},
};
use loadline_engine::{Finished, Measured, Runner};
use loadline_net::Failure;
use loadline_plan::{Labels, Overrides, Pace, Pacing, RunSpec, StageLength};
use loadline_report::{Answer, Sinks};
use loadline_stack::generators::{On, Placement};

use crate::{
    Cli,
    exit::{Exit, Fatal},
    flags::one_of,
    output,
    placement::PlacementArgs,
    redact::redact_command,
    signals,
    target::TargetArgs,
    view,
};

#[derive(Debug, clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    placement: PlacementArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Load")]
pub struct LoadArgs {
    /// Operations per second, such as 200 or 0.5; or `max` for a closed loop
    #[arg(long, value_name = "N|max", allow_negative_numbers = true)]
    rate: Option<Pace>,
    /// How long to send [default: 5s for smoke, 10s for fixed, 30m for soak, 5s for a spike's overload]
    #[arg(long, value_parser = parse_positive_duration)]
    duration: Option<Duration>,
    /// Objectives, such as p95=200ms,errors=1%,first_event.p95=1s [default: errors=1%; in a discovery, soak or spike,
    /// also p95 within twice its first value]
    #[arg(long, value_name = "LIMITS")]
    slo: Option<Slo>,
    /// The first rate of a discovery [default: 20, or less for a slow target]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    start_rate: Option<Rate>,
    /// The highest rate that a discovery tries [default: none]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_rate: Option<Rate>,
    /// The most time that a discovery may take [default: 5m, or what the plan's pauses and latency need]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    budget: Option<Duration>,
    /// The overload of a spike [default: three times --rate]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    spike_rate: Option<Rate>,
    /// One length for every stage of a discovery, or `auto` to fit each to its question [default: auto]
    #[arg(long, value_name = "DURATION|auto")]
    stage_duration: Option<StageLength>,
    /// Send this long before measuring [default: none; in a discovery, until latency stops falling]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    warmup: Option<Duration>,
    /// Evenly spaced requests, or random ones as from independent users [default: even]
    #[arg(long, value_parser = one_of(&[Arrivals::Even, Arrivals::Poisson], Arrivals::name))]
    arrivals: Option<Arrivals>,
    /// The seed of everything random [default: a new one, which the report records]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The most connections to open, over all generators [default: no cap; 64 with --rate max]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_IN_FLIGHT as i64))]
    connections: Option<u32>,
    /// Load threads, for each generator [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// Let a scenario's faults break the services that Loadline starts
    #[arg(long)]
    allow_disruptive: bool,
    /// Observe this process and its children [default: the one that listens on a loopback URL]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pid: Option<u32>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Where each run gets a new directory
    #[arg(long, value_name = "DIR", default_value = "loadline-results")]
    pub output: PathBuf,
    /// Print the report, and nothing else, on standard output
    #[arg(long)]
    pub json: bool,
    /// Also write the verdict as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// A name for the machine or configuration under test [default: co-located, or remote]
    #[arg(long, value_name = "LABEL")]
    instance_label: Option<String>,
    /// Mark the run as fit for sizing decisions; needs an --instance-label other than co-located
    #[arg(long)]
    comparable: bool,
}

impl OutputArgs {
    pub fn sinks(&self) -> Result<Sinks, Fatal> {
        view::sinks(&self.output, self.junit.as_deref())
    }

    pub fn labels(&self) -> Labels {
        Labels { instance: self.instance_label.clone(), comparable: self.comparable, ..labels() }
    }
}

pub fn profile_parser() -> impl TypedValueParser<Value = Profile> {
    one_of(&[Profile::Smoke, Profile::Fixed, Profile::Discover, Profile::Soak, Profile::Spike], Profile::name)
}

impl RunArgs {
    fn overrides(&self, profile: Option<Profile>) -> Result<Overrides, Fatal> {
        let LoadArgs {
            rate, duration, start_rate, max_rate, budget, spike_rate, stage_duration, warmup, arrivals, ..
        } = self.load;
        let pacing = Pacing {
            rate,
            duration,
            start_rate,
            max_rate,
            budget,
            spike_rate,
            stage_duration,
            warmup,
            arrivals,
            ..Pacing::default()
        };
        Ok(Overrides {
            profile,
            pacing,
            slo: self.load.slo.clone(),
            connections: self.load.connections,
            seed: self.load.seed.unwrap_or_else(new_seed),
            threads: self.load.threads,
            placement: self.placement.placement()?,
            cluster: self.placement.cluster(),
            pid: self.load.pid,
            allow_disruptive: self.load.allow_disruptive,
            labels: self.output.labels(),
        })
    }
}

pub fn new_seed() -> u64 {
    fastrand::u32(..).into()
}

/// What every run records about how it was started.
pub fn labels() -> Labels {
    let typed = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let (words, definition): (Vec<_>, _) = (["loadline".to_owned()].into_iter().chain(typed).collect(), Cli::command());
    let command = words.get(1).and_then(|name| definition.find_subcommand(name)).unwrap_or(&definition);
    let git_revision = env::var("LOADLINE_GIT_REVISION").ok().filter(|revision| !revision.is_empty());
    Labels { command: redact_command(command, &words), git_revision, ..Labels::default() }
}

pub async fn run(profile: Option<Profile>, args: RunArgs) -> Result<Exit, Fatal> {
    let (overrides, plan) = (args.overrides(profile)?, args.target.plan()?);
    let specs = RunSpec::all(&plan, &overrides).map_err(Fatal::configuration)?;
    loadline_engine::check(&specs).await?;
    if let Some(placement @ Placement { on: On::Kubernetes(job), .. }) = &overrides.placement
        && args.placement.dry_run
    {
        let manifest = job.manifest(placement, &plan.observing.target_pods()).await.map_err(Fatal::configuration)?;
        return output::print(format_args!("{manifest:#}\n")).map(|()| Exit::Done);
    }
    let (mut exit, json) = (None, args.output.json);
    let show = |scenario: &str, measured| {
        match measured {
            Measured::Finished(finished) => exit = exit.max(Some(conclude(*finished, json, |_| {})?)),
            Measured::Skipped(reason) if json => output::progress(format_args!("Skipped {scenario}: {reason}.")),
            Measured::Skipped(reason) => output::print(format_args!("Skipped {scenario}: {reason}.\n"))?,
            Measured::NotStarted(error) => return Err(Fatal::from(error)),
            Measured::Interrupted => exit = Some(Exit::Interrupted),
        }
        Ok(())
    };
    Runner::new(args.output.sinks()?, signals::interruption()?).measure_each(specs, show).await?;
    Ok(exit.unwrap_or(Exit::Invalid))
}

/// Prints a run's answer, which `amend` may add to. It is still worth printing when the disk has filled up.
pub fn conclude(finished: Finished, json: bool, amend: impl FnOnce(&mut Answer)) -> Result<Exit, Fatal> {
    let Finished { report, directory, failure, problems } = finished;
    let exit = problems.into_iter().map(|problem| Fatal::from(problem).report()).fold(report.verdict.into(), Exit::max);
    let mut answer = loadline_report::answer(&report);
    let says_more = |failure: &Failure| failure.to_string() != failure.class().as_str();
    if let Some(failure) = failure.filter(|failure| says_more(failure) && report.last_stable_rate == 0.0) {
        answer.row("Last failure", &failure.to_string());
    }
    amend(&mut answer);
    print(&report, &answer, &directory, json).map(|()| exit)
}

pub fn print(report: &Report, answer: &Answer, directory: &Path, json: bool) -> Result<(), Fatal> {
    let place = format!("Report: {}", directory.display());
    if json {
        output::progress(place);
        output::print(loadline_report::report_json(report))
    } else {
        output::print(format_args!("{}\n{place}\n", output::answer(answer)))
    }
}
