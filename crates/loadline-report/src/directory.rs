//! The directory that holds one run's files.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use loadline_core::{objective::Slo, record::Report};

use crate::{
    file::{ReportError, create_new_directory, slug, stream_atomically, write_atomically},
    html, markdown, run, samples,
    saved::record_file,
    searchbase,
};

pub(crate) const REPORT_FILE: &str = "report.json";

/// `report.json`, in the schema that the report declares.
pub fn report_json(report: &Report) -> String {
    let mut text = Vec::new();
    write_report(report, &mut text).expect("records have only string keys");
    String::from_utf8(text).expect("JSON is UTF-8")
}

fn write_report(report: &Report, out: &mut impl Write) -> io::Result<()> {
    match searchbase::dress_report(report) {
        Some(dressed) => serde_json::to_writer_pretty(&mut *out, &dressed)?,
        None => serde_json::to_writer_pretty(&mut *out, report)?,
    }
    out.write_all(b"\n")
}

#[derive(Debug, Clone)]
pub struct RunDirectory {
    path: PathBuf,
}

impl RunDirectory {
    /// Makes a new directory under `output`. Its name sorts by start time.
    pub fn create(output: &Path, report: &Report) -> Result<Self, ReportError> {
        let name = format!(
            "{}-{:09}-{}-{}-{}",
            report.started_at.strftime("%Y%m%d-%H%M%S"),
            report.started_at.subsec_nanosecond(),
            slug(&report.scenario, 48),
            searchbase::declared_profile(report).name(),
            slug(&report.instance_label, 64),
        );
        Ok(Self { path: create_new_directory(output, &name)? })
    }

    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned() }
    }

    /// The subdirectory for this run's verdict under another objective.
    pub fn under(&self, slo: &Slo) -> Self {
        Self { path: self.path.join(format!("slo-{}", slug(&slo.to_string(), 64))) }
    }

    pub fn holds_record(&self) -> bool {
        self.path.is_dir() && record_file(&self.path).is_some()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes `report.json` alone, from which the other files can be rendered after a crash.
    pub fn checkpoint(&self, report: &Report) -> Result<(), ReportError> {
        // Streamed, so that a soak's memory does not grow with the text of its report.
        stream_atomically(&self.path.join(REPORT_FILE), |out| write_report(report, out))
    }

    pub fn save(&self, report: &Report) -> Result<(), ReportError> {
        self.checkpoint(report)?;
        self.render(report)
    }

    /// Writes everything but `report.json`, so the measurements are left as they are.
    pub fn render(&self, report: &Report) -> Result<(), ReportError> {
        let document = run::document(report);
        write_atomically(&self.path.join("samples.csv"), &samples::to_csv(report))?;
        write_atomically(&self.path.join("summary.md"), &markdown::render(&document))?;
        write_atomically(&self.path.join("report.html"), &html::render(&document))
    }
}
