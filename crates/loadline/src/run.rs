//! `loadline run` and `loadline discover`.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{
    builder::{PossibleValuesParser, TypedValueParser},
    value_parser,
};
use loadline_core::{
    objective::Slo,
    record::{Profile, Report},
    schedule::Arrivals,
    tally::MOST_IN_FLIGHT,
    units::{Rate, UnitError, parse_duration, parse_positive_duration, show_duration},
};
use loadline_engine::{Event, Finished, Options, OptionsError, Pace, Remote, Run, SetupError};
use loadline_plan::{Plan, Scenario, redact_command};
use loadline_report::{Answer, RunDirectory, file::write_atomically, to_junit};
use loadline_stack::{
    StackError,
    generators::{On, Placement},
};
use tokio_util::sync::CancellationToken;

use crate::{
    exit::{Exit, Fatal},
    generator::plan_with_inputs,
    output,
    placement::PlacementArgs,
    signals, stack,
    target::TargetArgs,
    view::View,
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

impl RunArgs {
    pub fn plan(&self) -> Result<Plan, Fatal> {
        let mut plan = self.target.plan()?;
        self.load.apply(&mut plan)?;
        Ok(plan)
    }
}

#[derive(Debug, Default, clap::Args)]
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
    #[arg(long, value_name = "DURATION|auto", value_parser = parse_stage_length)]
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
    /// Called before any load too, which tries the path and clears an earlier run's verdict.
    pub fn write_junit<'a>(&self, reports: impl IntoIterator<Item = &'a Report>) -> Result<(), Fatal> {
        let Some(file) = &self.junit else { return Ok(()) };
        Ok(write_atomically(file, &to_junit(reports))?)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct StageLength(pub Option<Duration>);

pub fn parse_stage_length(text: &str) -> Result<StageLength, UnitError> {
    if text == "auto" { Ok(StageLength(None)) } else { parse_positive_duration(text).map(Some).map(StageLength) }
}

/// Parses one of `values` by name. The core's enums know nothing of clap.
fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().copied().map(name)).try_map(move |chosen| {
        values.iter().copied().find(|value| name(*value) == chosen).ok_or("not one of the choices")
    })
}

pub fn profile_parser() -> impl TypedValueParser<Value = Profile> {
    one_of(&[Profile::Smoke, Profile::Fixed, Profile::Discover, Profile::Soak, Profile::Spike], Profile::name)
}

impl LoadArgs {
    fn apply(&self, plan: &mut Plan) -> Result<(), Fatal> {
        plan.connections.cap = self.connections.or(plan.connections.cap);
        let Some(slo) = &self.slo else { return Ok(()) };
        if self.rate == Some(Pace::Max) && !slo.objectives.is_empty() {
            return Err(Fatal::configuration(OptionsError::ClosedLoop("give --rate N to test the latency in --slo")));
        }
        for scenario in &mut plan.scenarios {
            scenario.rules = scenario.rules.clone().with_slo(slo);
        }
        Ok(())
    }

    pub fn options(&self, profile: Option<Profile>, output: &OutputArgs) -> Options {
        Options {
            profile: profile.unwrap_or(if self.rate.is_some() { Profile::Fixed } else { Profile::Smoke }),
            pace: self.rate,
            duration: self.duration,
            start_rate: self.start_rate,
            max_rate: self.max_rate,
            stage_duration: self.stage_duration.map(|length| length.0),
            spike_rate: self.spike_rate,
            warmup: self.warmup,
            budget: self.budget,
            arrivals: self.arrivals,
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            threads: self.threads,
            pid: self.pid,
            allow_disruptive: self.allow_disruptive,
            instance_label: output.instance_label.clone(),
            comparable: output.comparable,
            ..usual_options()
        }
    }
}

/// What every run records about how it was started.
pub fn usual_options() -> Options {
    Options { git_revision: git_revision(), command: command_line(), ..Options::default() }
}

pub fn git_revision() -> Option<String> {
    env::var("LOADLINE_GIT_REVISION").ok().filter(|revision| !revision.is_empty())
}

/// This command, as a report may show it.
pub fn command_line() -> String {
    let words: Vec<_> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    redact_command(&[vec!["loadline".to_owned()], words].concat())
}

pub async fn run(profile: Option<Profile>, args: RunArgs) -> Result<Exit, Fatal> {
    let (plan, remote) = match args.placement.placement()? {
        Some(placement) => plan_with_inputs(&args).map(|(plan, inputs)| (plan, Some(Remote { placement, inputs })))?,
        None => (args.plan()?, None),
    };
    let options = Options { remote, cluster: args.placement.cluster(), ..args.load.options(profile, &args.output) };
    let mut runs = Vec::new();
    for scenario in plan.scenarios.iter().flat_map(|scenario| scenario.runs(profile)) {
        // A plan's own rate makes the run a fixed one, as --rate does.
        let profile = profile.or(scenario.pacing.rate.map(|_| Profile::Fixed)).unwrap_or(options.profile);
        let options = Options { profile, ..options.clone() };
        Run::check(&plan, &scenario, &options).await?;
        runs.push((scenario, options));
    }
    if let Some(Remote { placement: placement @ Placement { on: On::Kubernetes(job), .. }, .. }) = &options.remote
        && args.placement.dry_run
    {
        let manifest = job.manifest(placement, &plan.observing.target_pods()).await.map_err(Fatal::configuration)?;
        return output::print(format_args!("{manifest:#}\n")).map(|()| Exit::Done);
    }
    let interrupt = signals::interruption()?;
    let (mut exit, mut reports) = (Exit::Done, Vec::new());
    args.output.write_junit(&reports)?;
    for (scenario, options) in &runs {
        if interrupt.is_cancelled() {
            return Ok(Exit::Interrupted);
        }
        let saved = match measure(&plan, scenario, options, &args.output.output, &interrupt).await? {
            Measured::Saved(saved) => *saved,
            Measured::Skipped(reason) => {
                let notice = format!("Skipped {}: {reason}.", scenario.name);
                if args.output.json {
                    output::progress(notice)
                } else {
                    output::print(notice + "\n")?
                }
                continue;
            }
            Measured::NotStarted(error) => return Err(error.into()),
            Measured::Interrupted => return Ok(Exit::Interrupted),
        };
        saved.print(&saved.answer, args.output.json)?;
        exit = exit.max(saved.exit);
        reports.push(saved.report);
        args.output.write_junit(&reports)?;
    }
    Ok(if reports.is_empty() { Exit::Invalid } else { exit })
}

pub enum Measured {
    Saved(Box<Saved>),
    Skipped(String),
    /// A service of the stack ended or never became ready.
    NotStarted(StackError),
    /// Before anything was sent.
    Interrupted,
}

/// A finished run, on disk.
pub struct Saved {
    pub report: Report,
    pub answer: Answer,
    pub directory: PathBuf,
    pub exit: Exit,
}

impl Saved {
    pub fn print(&self, answer: &Answer, json: bool) -> Result<(), Fatal> {
        let place = format!("Report: {}", self.directory.display());
        if json {
            output::progress(place);
            output::print(loadline_report::report_json(&self.report))
        } else {
            output::print(format_args!("{}\n{place}\n", output::answer(answer)))
        }
    }
}

/// Runs one scenario under a live view, saving its report after every stage.
pub async fn measure(
    plan: &Plan,
    scenario: &Scenario,
    options: &Options,
    output: &Path,
    interrupt: &CancellationToken,
) -> Result<Measured, Fatal> {
    plan.stack.iter().filter(|stack| stack.is_managed()).for_each(stack::announce);
    if let Some(Remote { placement: Placement { count, on: On::Ssh(_) | On::Kubernetes(_), wait }, .. }) =
        &options.remote
    {
        output::progress(format_args!("Starting generators: {count}, within {}.", show_duration(*wait)));
    }
    let run = match interrupt.run_until_cancelled(Run::prepare(plan, scenario, options, interrupt.clone())).await {
        None => return Ok(Measured::Interrupted),
        Some(Err(SetupError::Skipped(reason))) => return Ok(Measured::Skipped(reason)),
        Some(Err(SetupError::Stack(error @ (StackError::Ended { .. } | StackError::NotReady { .. })))) => {
            return Ok(Measured::NotStarted(error));
        }
        Some(run) => run?,
    };
    // Before any load, so that a run is never wasted on a place that cannot be written.
    let directory = RunDirectory::create(output, run.report())?;
    let mut view = View::new();
    let mut listener = |event: Event<'_>| {
        view.show(event);
        if let Event::StageEnded(report) | Event::Midway(report) = event
            && let Err(error) = directory.checkpoint(report)
        {
            view.show(Event::Notice(&error.to_string()));
        }
    };
    let Finished { report, failure, left_behind } = run.execute(&mut listener).await;
    drop(view);

    // The answer is still worth printing when the disk has filled up.
    let saving = directory.save(&report).map_or_else(|error| Fatal::from(error).report(), |()| Exit::Done);
    let mut answer = loadline_report::answer(&report);
    if let Some(failure) =
        failure.filter(|failure| failure.to_string() != failure.name() && report.last_stable_rate == 0.0)
    {
        answer.row("Last failure", &failure.to_string());
    }
    let clearing = left_behind.map_or(Exit::Done, |error| Fatal::from(error).report());
    let exit = saving.max(clearing).max(report.verdict.into());
    Ok(Measured::Saved(Box::new(Saved { report, answer, directory: directory.path().to_owned(), exit })))
}
