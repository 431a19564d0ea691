//! `loadline report`: a saved run, matrix or audit, rendered or judged again. It never changes the saved record.

use std::path::{Path, PathBuf};

use loadline_core::{judge::judge_again, matrix::Matrix, objective::Slo, record::Report, units::Rate};
use loadline_history::Audit;
use loadline_report::{
    Event, Junit, MatrixDirectory, Record, RunDirectory, Saved, Sink, answer, audit, file::write_atomically, html,
    matrix, terminal, to_html, to_json,
};

use crate::{
    exit::{Exit, Fatal},
    output, run,
};

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// The directory of a run, a matrix or an audit, or its JSON file; or a directory of runs, for the newest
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
    if let (Record::Audit(audit), None, None) = (&saved.record, &args.slo, args.need) {
        return args.audit(&saved, audit);
    }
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
        Junit::create(file)?.take(Event::Finished(&report))?;
    }
    run::print(&report, &answer(&report), &place, args.json)?;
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

    fn audit(&self, saved: &Saved, record: &Audit) -> Result<Exit, Fatal> {
        let unplaced =
            || Fatal::configuration("the audit's record has been renamed; give --output a directory for its pages");
        let place = self.place(saved).ok_or_else(unplaced)?;
        audit::render(record, place)?;
        if let Some(file) = &self.junit {
            Junit::create(file)?.take(Event::AuditFinished(record))?;
        }
        if self.json {
            output::write(|out| audit::write_json(record, out))?;
        } else {
            output::print(output::answer(&audit::answer(record)))?;
        }
        output::progress(format_args!("Report: {}", place.join(audit::HTML_FILE).display()));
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
