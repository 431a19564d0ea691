//! `loadline report`: a saved run or matrix, rendered or judged again. It never changes the saved record.

use std::path::{Path, PathBuf};

use loadline_core::{judge::judge_again, matrix::Matrix, objective::Slo, record::Report, units::Rate};
use loadline_report::{
    MatrixDirectory, Record, RunDirectory, Saved, answer, file::write_atomically, html, matrix, terminal, to_html,
    to_json, to_junit,
};

use crate::{
    exit::{Exit, Fatal},
    output, run,
};

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// The directory of a run or a matrix, or its JSON file; or a directory of runs, for the newest
    #[arg(value_name = "DIR")]
    path: PathBuf,
    /// Judge the run under this objective, such as p95=50ms,errors=1%, and exit as a run would
    #[arg(long, value_name = "LIMITS")]
    slo: Option<Slo>,
    /// For a matrix: name the smallest cell that safely carries this rate
    #[arg(long, value_name = "RATE", conflicts_with_all = ["slo", "junit"])]
    need: Option<Rate>,
    /// Where to write [default: beside the record, or with --slo in a subdirectory]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print the record, and nothing else, on standard output
    #[arg(long)]
    json: bool,
    /// Also write the verdict as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub fn report(args: &ReportArgs) -> Result<Exit, Fatal> {
    let saved = Saved::read_newest(&args.path)?;
    let is_matrix = matches!(saved.record, Record::Matrix(_));
    if args.need.is_some() || is_matrix && args.slo.is_none() && args.junit.is_none() {
        return args.matrix(&saved, saved.matrix()?);
    }
    let original = saved.run()?;
    let (report, place, exit) = match &args.slo {
        Some(slo) => {
            let report = judge_again(original, slo)?;
            let directory = args.place_for_verdict(&saved, slo)?;
            directory.save(&report)?;
            let exit = report.verdict.into();
            (report, directory.path().to_owned(), exit)
        }
        None => (original.clone(), args.render(&saved, original)?, Exit::Done),
    };
    if let Some(file) = &args.junit {
        write_atomically(file, &to_junit([&report]))?;
    }
    let shown = run::Saved { answer: answer(&report), report, directory: place, exit };
    shown.print(&shown.answer, args.json)?;
    Ok(exit)
}

impl ReportArgs {
    /// `None` where the files beside the record may be someone else's, so that only a page is added.
    fn place<'a>(&'a self, saved: &'a Saved) -> Option<&'a Path> {
        self.output.as_deref().or(saved.owns_its_directory().then(|| saved.directory()))
    }

    fn render(&self, saved: &Saved, report: &Report) -> Result<PathBuf, Fatal> {
        let Some(place) = self.place(saved) else { return write_page(saved, &to_html(report)) };
        RunDirectory::at(place).render(report)?;
        Ok(place.to_owned())
    }

    fn matrix(&self, saved: &Saved, record: &Matrix) -> Result<Exit, Fatal> {
        let document = matrix::document(record, self.need);
        let place = match self.place(saved) {
            Some(place) => MatrixDirectory::at(place).render(record, self.need).map(|()| place.to_owned())?,
            None => write_page(saved, &html::render(&document))?,
        };
        output::print(if self.json { to_json(record) } else { terminal::render(&document) })?;
        output::progress(format_args!("Report: {}", place.display()));
        Ok(Exit::Done)
    }

    /// An earlier verdict may be replaced, but never a run's own measurements.
    fn place_for_verdict(&self, saved: &Saved, slo: &Slo) -> Result<RunDirectory, Fatal> {
        let directory = match &self.output {
            Some(place) => RunDirectory::at(place),
            None => RunDirectory::at(saved.directory()).under(slo),
        };
        let is_verdict = |saved: Saved| saved.run().is_ok_and(|report| report.judged_again);
        if directory.holds_record() && !Saved::read(directory.path()).is_ok_and(is_verdict) {
            let place = directory.path().display();
            return Err(Fatal::configuration(format_args!("{place} holds measurements; give another --output")));
        }
        Ok(directory)
    }
}

fn write_page(saved: &Saved, page: &str) -> Result<PathBuf, Fatal> {
    let file = match saved.file.extension() {
        Some(extension) if extension == "json" => saved.file.with_extension("html"),
        _ => saved.file.with_added_extension("html"),
    };
    write_atomically(&file, page)?;
    Ok(file)
}
