//! `loadline matrix`: a discovery in every cell of a grid of CPU and memory limits.

mod grid;

use std::path::{Path, PathBuf};

use clap::value_parser;
use grid::GridArgs;
use jiff::Timestamp;
use loadline_core::{
    matrix::{Conditions, Matrix},
    record::Profile,
    units::{Rate, show_duration},
};
use loadline_engine::{
    Runner,
    matrix::{Cells, describe},
};
use loadline_plan::{Loading, Overrides, Pacing};
use loadline_report::{MatrixDirectory, terminal};
use loadline_stack::{Backend, Claim, Deployment};

use crate::{
    exit::{Exit, Fatal},
    flags::RequestFlags,
    output, run, signals, view,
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
    let plan = RequestFlags::default().plan(args.target.as_deref().unwrap_or_default(), &loading)?;
    let mut matrix = args.grid.matrix(&plan, saved, args.dry_run)?;
    let cells = Cells { plan: &plan, overrides: args.overrides(&matrix)? };
    let mut trials = matrix.remaining();
    trials.sort_by(|a, b| a.scenario.cmp(&b.scenario));
    trials.dedup_by(|a, b| a.scenario == b.scenario);
    let specs: Result<Vec<_>, _> = trials.iter().map(|trial| cells.spec(&matrix, trial, None)).collect();
    loadline_engine::check(&specs.map_err(Fatal::configuration)?).await?;
    matrix.notes.iter().for_each(|note| output::progress(format_args!("warning: {note}")));
    if args.dry_run {
        return output::print(preview(&cells, &matrix)).map(|()| Exit::Done);
    }

    let mut runner = Runner::new(view::sinks(&args.output, None)?, signals::interruption()?);
    runner.claim = plan.stack.as_ref().map(|stack| Claim::project(&stack.project)).transpose()?;
    let directory =
        directory.map_or_else(|| MatrixDirectory::create(&args.output, &mut matrix, Timestamp::now()), Ok)?;
    directory.save(&matrix, args.need)?;
    cells.run(&mut matrix, &mut runner, |matrix| directory.save(matrix, args.need)).await?;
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
    fn overrides(&self, matrix: &Matrix) -> Result<Overrides, Fatal> {
        let Conditions { slo, start_rate, max_rate, .. } = matrix.conditions.clone();
        let stage_duration = Some(matrix.stage_duration.parse().map_err(Fatal::configuration)?);
        Ok(Overrides {
            profile: Some(Profile::Discover),
            pacing: Pacing { start_rate, max_rate, stage_duration, ..Pacing::default() },
            slo,
            threads: self.threads,
            seed: matrix.seed,
            labels: run::labels(),
            ..Overrides::default()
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

fn preview(cells: &Cells, matrix: &Matrix) -> String {
    let trials = matrix.remaining();
    let lines: String = trials.iter().map(|trial| describe(trial, matrix) + "\n").collect();
    let time = trials.iter().map(|trial| cells.estimate(trial, matrix.refine_steps)).sum();
    let repeats = if matrix.repeats > 1 { format!(" × {} repeats", matrix.repeats) } else { String::new() };
    format!("{lines}{} cells{repeats}, about {}\n", matrix.cells().len(), show_duration(time))
}
