//! `loadline compare`.

use std::path::PathBuf;

use loadline_core::{
    compare::{DEFAULT_TOLERANCE, is_same_run},
    units::Ratio,
};
use loadline_report::{
    Record, Saved,
    compare::{ComparedRun, Gate, SideBySide},
    document::Document,
    file::write_atomically,
    html, markdown,
    matrix::MatrixComparison,
    terminal, to_json,
};

use crate::{
    exit::{Exit, Fatal},
    output,
};

#[derive(Debug, clap::Args)]
pub struct CompareArgs {
    /// Runs to show side by side (a run's directory, its report.json, or a directory of runs), or two matrices
    #[arg(value_name = "RUN", required_unless_present_any = ["baseline", "candidate"], conflicts_with_all = ["baseline", "candidate", "tolerance"])]
    runs: Vec<PathBuf>,
    /// Runs from before a change; three are usually enough
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "candidate")]
    baseline: Vec<PathBuf>,
    /// Runs from after it
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "baseline")]
    candidate: Vec<PathBuf>,
    /// How much worse the candidate may be [default: 10%]
    #[arg(long, value_name = "PERCENT")]
    tolerance: Option<Ratio>,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write comparison.html, comparison.md and comparison.json here
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn compare(args: &CompareArgs) -> Result<Exit, Fatal> {
    if args.runs.is_empty() {
        let (baseline, candidate) = (read(&args.baseline)?, read(&args.candidate)?);
        let gate = Gate::of(&repeats(&baseline)?, &repeats(&candidate)?, args.tolerance.unwrap_or(DEFAULT_TOLERANCE));
        args.show(&gate.document(), &to_json(&gate))?;
        return Ok(gate.comparison.outcome.into());
    }
    let saved = read(&args.runs)?;
    match saved.as_slice() {
        [Saved { record: Record::Matrix(first), .. }, second] => {
            let comparison = MatrixComparison::of(first, second.matrix()?);
            args.show(&comparison.document(), &to_json(&comparison))?;
        }
        [Saved { record: Record::Matrix(_), .. }, ..] => {
            return Err(Fatal::configuration("matrices are compared two at a time; give exactly two"));
        }
        _ => {
            let comparison = SideBySide::of(&runs(&saved)?);
            args.show(&comparison.document(), &to_json(&comparison))?;
        }
    }
    Ok(Exit::Done)
}

fn read(paths: &[PathBuf]) -> Result<Vec<Saved>, Fatal> {
    let mut saved = Vec::new();
    for path in paths {
        saved.extend(Saved::read_all(path)?);
    }
    Ok(saved)
}

/// A run counted twice would agree with itself, and so make noise look like a sure change.
fn repeats(saved: &[Saved]) -> Result<Vec<ComparedRun<'_>>, Fatal> {
    let runs = runs(saved)?;
    for (index, run) in runs.iter().enumerate() {
        let is_twin = |other: &&ComparedRun| other.file == run.file || is_same_run(other.report, run.report);
        if let Some(twin) = runs[..index].iter().find(is_twin) {
            return Err(Fatal::configuration(format_args!(
                "one run is given twice, as {} and {}; a copy is not a repeat, so give each run once",
                twin.file.display(),
                run.file.display()
            )));
        }
    }
    Ok(runs)
}

fn runs(saved: &[Saved]) -> Result<Vec<ComparedRun<'_>>, Fatal> {
    saved.iter().map(|saved| Ok(ComparedRun { file: &saved.file, report: saved.run()? })).collect()
}

impl CompareArgs {
    fn show(&self, document: &Document, json: &str) -> Result<(), Fatal> {
        let markdown = markdown::render(document);
        match (self.json, self.markdown) {
            (true, _) => output::print(json)?,
            (_, true) => output::print(&markdown)?,
            _ => output::print(terminal::render(document))?,
        }
        if let Some(directory) = &self.output {
            for (extension, text) in [("json", json), ("md", &markdown), ("html", &html::render(document))] {
                write_atomically(&directory.join("comparison").with_extension(extension), text)?;
            }
            output::progress(format_args!("Comparison: {}", directory.join("comparison.html").display()));
        }
        Ok(())
    }
}
