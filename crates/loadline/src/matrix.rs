//! `loadline matrix`: a discovery in every cell of a grid of CPU and memory limits.

mod grid;

use std::path::{Path, PathBuf};

use clap::value_parser;
use grid::GridArgs;
use jiff::Timestamp;
use loadline_core::{
    matrix::{Entry, FixedLimit, Matrix, Status, Trial},
    record::Profile,
    tracker::Limits,
    units::{Rate, show_bytes, show_duration},
};
use loadline_engine::{Options, Pace, Run};
use loadline_plan::{
    Loading, Plan, RequestFlags, Scenario,
    stack::{Backend, Deployment},
};
use loadline_report::{MatrixDirectory, terminal};
use loadline_stack::Claim;
use tokio_util::sync::CancellationToken;

use crate::{
    exit::{Exit, Fatal},
    output,
    run::{self, Measured, Saved},
    signals,
};

#[derive(Debug, clap::Args)]
pub struct MatrixArgs {
    /// A plan with a stack that Compose can run, or a built-in suite
    #[arg(required_unless_present = "plot_only")]
    target: Option<String>,
    /// For a built-in suite: a directory of scenario files to use in place of its own
    #[arg(long, value_name = "DIR")]
    scenario_dir: Option<PathBuf>,
    /// Load threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// Name the smallest measured cell that safely carries this rate
    #[arg(long, value_name = "RATE")]
    need: Option<Rate>,
    /// List the cells and estimate the time, without Docker
    #[arg(long)]
    dry_run: bool,
    /// Render a saved or interrupted matrix again, without Docker
    #[arg(long, value_name = "DIR", conflicts_with_all = ["dry_run", "resume"])]
    plot_only: Option<PathBuf>,
    /// Run the cells that a matrix has not finished [default: the newest under --output]
    #[arg(long, value_name = "DIR")]
    resume: Option<Option<PathBuf>>,
    /// Where the matrix and each of its runs get a new directory
    #[arg(long, value_name = "DIR", default_value = "loadline-results")]
    output: PathBuf,
    /// Print matrix.json, and nothing else, on standard output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    grid: GridArgs,
}

pub async fn matrix(args: MatrixArgs) -> Result<Exit, Fatal> {
    if let Some(path) = &args.plot_only {
        let (directory, matrix) = MatrixDirectory::open(path)?;
        directory.render(&matrix, args.need)?;
        return args.print(&matrix, &directory).map(|()| Exit::Done);
    }
    let resumed = args.resume.as_ref().map(|path| path.clone().map_or_else(|| newest(&args.output), Ok)).transpose()?;
    let (directory, saved) = resumed.map(|path| MatrixDirectory::open(&path)).transpose()?.unzip();
    let deployment = Deployment { backend: Some(Backend::Compose), standalone: false };
    let loading = Loading {
        deployment,
        variables: args.grid.variables(saved.as_ref()),
        scenario_files: args.scenario_dir.clone(),
    };
    let mut plan = Plan::from_target(args.target.as_deref().unwrap_or_default(), &RequestFlags::default(), &loading)?;
    let mut matrix = args.grid.matrix(&plan, saved, args.dry_run)?;
    for scenario in &mut plan.scenarios {
        scenario.rules = scenario.rules.clone().with_slo(&matrix.conditions.slo.clone().unwrap_or_default());
    }
    let runner =
        Runner { options: args.options(&matrix)?, plan, output: &args.output, interrupt: signals::interruption()? };
    for name in &matrix.scenarios {
        Run::check(&runner.plan, runner.scenario(name)?, &runner.options).await?;
    }
    matrix.notes.iter().for_each(|note| output::progress(format_args!("warning: {note}")));
    if args.dry_run {
        return output::print(runner.preview(&matrix)?).map(|()| Exit::Done);
    }

    let claim = runner.plan.stack.as_ref().map(|stack| Claim::project(&stack.project)).transpose()?;
    let runner = Runner { options: Options { claim, ..runner.options }, ..runner };
    let directory =
        directory.map_or_else(|| MatrixDirectory::create(&args.output, &mut matrix, Timestamp::now()), Ok)?;
    directory.save(&matrix, args.need)?;
    let trials = matrix.remaining();
    for (number, trial) in (1..).zip(&trials) {
        if runner.interrupt.is_cancelled() {
            break;
        }
        output::progress(format_args!("\n[{number}/{}] {}", trials.len(), describe(trial, &matrix)));
        runner.trial(trial, &mut matrix, |matrix| Ok(directory.save(matrix, args.need)?)).await?;
    }
    args.print(&matrix, &directory)?;
    Ok(if runner.interrupt.is_cancelled() {
        output::progress(format_args!("Go on with the same command and --resume {}", directory.path().display()));
        Exit::Interrupted
    } else if matrix.entries.iter().any(|entry| entry.safe_ops_s.is_some()) {
        Exit::Done
    } else {
        Exit::Invalid
    })
}

impl MatrixArgs {
    fn options(&self, matrix: &Matrix) -> Result<Options, Fatal> {
        Ok(Options {
            profile: Profile::Discover,
            start_rate: matrix.conditions.start_rate,
            max_rate: matrix.conditions.max_rate,
            stage_duration: Some(run::parse_stage_length(&matrix.stage_duration).map_err(Fatal::configuration)?.0),
            threads: self.threads,
            seed: matrix.seed,
            ..run::usual_options()
        })
    }

    fn print(&self, matrix: &Matrix, directory: &MatrixDirectory) -> Result<(), Fatal> {
        let place = format!("Matrix: {}", directory.path().display());
        if self.json {
            output::progress(place);
            return output::print(loadline_report::to_json(matrix));
        }
        output::print(format_args!(
            "{}\n{place}\n",
            terminal::render(&loadline_report::matrix::document(matrix, self.need))
        ))
    }
}

fn newest(output: &Path) -> Result<PathBuf, Fatal> {
    let entries = output.read_dir().into_iter().flatten().flatten();
    let matrices = entries
        .filter_map(|entry| Some((entry.path().join("matrix.json").metadata().ok()?.modified().ok()?, entry.path())));
    let missing =
        || Fatal::configuration(format_args!("{} holds no matrix; give --resume its directory", output.display()));
    matrices.max().map(|(_, path)| path).ok_or_else(missing)
}

fn describe(trial: &Trial, matrix: &Matrix) -> String {
    let repeat = if matrix.repeats > 1 { format!(", repeat {}", trial.repeat) } else { String::new() };
    format!("{}: {} with {} CPU and {} GiB{repeat}", trial.scenario, matrix.service, trial.cpus, trial.ram_gib)
}

struct Runner<'a> {
    plan: Plan,
    /// Those of a discovery.
    options: Options,
    output: &'a Path,
    interrupt: CancellationToken,
}

impl Runner<'_> {
    fn scenario(&self, name: &str) -> Result<&Scenario, Fatal> {
        Ok(self.plan.select(Some(name))?[0])
    }

    fn probe_options(&self, rate: Rate) -> Options {
        let duration = self.options.stage_duration.flatten().unwrap_or(grid::PROBE);
        let (pace, duration) = (Some(Pace::Rate(rate)), Some(duration));
        Options {
            profile: Profile::Soak,
            pace,
            duration,
            start_rate: None,
            max_rate: None,
            stage_duration: None,
            ..self.options.clone()
        }
    }

    fn preview(&self, matrix: &Matrix) -> Result<String, Fatal> {
        let (mut text, mut time) = (String::new(), std::time::Duration::ZERO);
        for trial in matrix.remaining() {
            text += &format!("{}\n", describe(&trial, matrix));
            time += grid::estimate(self.scenario(&trial.scenario)?, &self.options, matrix.refine_steps);
        }
        let repeats = if matrix.repeats > 1 { format!(" × {} repeats", matrix.repeats) } else { String::new() };
        Ok(format!("{text}{} cells{repeats}, about {}\n", matrix.cells().len(), show_duration(time)))
    }

    /// One discovery and its probes, each on a fresh stack. `save` is called after each.
    async fn trial(
        &self,
        trial: &Trial,
        matrix: &mut Matrix,
        save: impl Fn(&Matrix) -> Result<(), Fatal>,
    ) -> Result<(), Fatal> {
        let mut plan = self.plan.clone();
        let mut entry = Entry::begun(trial.clone());
        for service in plan.stack.iter_mut().flat_map(|stack| &mut stack.services) {
            if service.name == matrix.service {
                let memory_bytes = Some((trial.ram_gib.get() * f64::from(1 << 30)) as u64);
                service.limits = Limits { cpu_cores: Some(trial.cpus.get()), memory_bytes };
            } else if Some(&service.name) == self.plan.matrix.gateway.as_ref() {
                entry.gateway_cpus = service.limits.cpu_cores.map(FixedLimit::Number);
                entry.gateway_memory =
                    service.limits.memory_bytes.map(|bytes| FixedLimit::Text(show_bytes(bytes as f64)));
            }
        }
        let mut rate = None;
        for probe in 0.. {
            let (options, run) = rate.map_or((self.options.clone(), "discover".to_owned()), |rate| {
                (self.probe_options(rate), format!("probe-{probe}"))
            });
            let size = format!("{}cpu-{}g-r{}-{run}", trial.cpus, trial.ram_gib, trial.repeat);
            let label = ["co-located", &matrix.worker_backend, &size]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>();
            let options = Options { instance_label: Some(label.join("-")), ..options };
            let path = |saved: &Saved| {
                std::path::absolute(&saved.directory).unwrap_or_default().join("report.json").display().to_string()
            };
            match (
                run::measure(&plan, self.scenario(&trial.scenario)?, &options, self.output, &self.interrupt).await?,
                rate,
            ) {
                (Measured::Saved(saved), None) => entry.record_discovery(&saved.report, &path(&saved), &matrix.service),
                (Measured::Saved(saved), Some(rate)) => entry.record_probe(rate, &saved.report, &path(&saved)),
                (Measured::Interrupted, _) => entry.status = Status::Incomplete,
                (Measured::Skipped(reason), _) => entry.status = Status::Failed(format!("skipped: {reason}")),
                // Too little memory to start in is a result for the cell. The log stays out of the record.
                (Measured::NotStarted(error), Some(_)) => {
                    output::progress(format_args!("{error}\nThe cell keeps what it has measured."));
                    matrix.record(entry);
                    return save(matrix);
                }
                (Measured::NotStarted(error), None) => {
                    output::progress(&error);
                    entry.status = Status::Failed("a service did not start".to_owned());
                }
            }
            rate = entry.next_probe(matrix.refine_steps);
            // Until its last probe it is unfinished, so that a killed matrix resumes here.
            matrix.record(if rate.is_some() {
                Entry { status: Status::Incomplete, ..entry.clone() }
            } else {
                entry.clone()
            });
            save(matrix)?;
            if rate.is_none() || self.interrupt.is_cancelled() {
                break;
            }
        }
        Ok(())
    }
}
