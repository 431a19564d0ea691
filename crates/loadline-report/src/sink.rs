//! Where events go: the files of a run or an audit, JUnit, and whatever else a command adds.

use std::path::{Path, PathBuf};

use crate::{Event, ReportError, RunDirectory, audit};

pub trait Sink {
    fn take(&mut self, event: Event<'_>) -> Result<(), ReportError>;
}

/// The sinks of one command, which may have several runs.
pub struct Sinks {
    files: Files,
    others: Vec<Box<dyn Sink>>,
    errors: Vec<ReportError>,
}

struct Files {
    output: PathBuf,
    /// That of the latest run. An audit's files go straight into `output`.
    run: Option<RunDirectory>,
}

impl Sinks {
    pub fn new(output: &Path, others: Vec<Box<dyn Sink>>) -> Self {
        Self { files: Files { output: output.to_owned(), run: None }, others, errors: Vec::new() }
    }

    /// A sink that fails stops no other. A failed checkpoint is only a notice, since the last save may still succeed.
    pub fn send(&mut self, event: Event<'_>) {
        let others = self.others.iter_mut().map(|sink| sink.take(event));
        let errors: Vec<_> = others.chain([self.files.take(event)]).filter_map(Result::err).collect();
        match event {
            Event::Midway(_) | Event::StageEnded(_) => {
                errors.iter().for_each(|error| self.send(Event::Notice(&error.to_string())))
            }
            _ => self.errors.extend(errors),
        }
    }

    /// Those since the last call.
    pub fn errors(&mut self) -> Vec<ReportError> {
        std::mem::take(&mut self.errors)
    }

    /// Where the latest run or audit is saved.
    pub fn directory(&self) -> &Path {
        self.files.run.as_ref().map_or(&self.files.output, RunDirectory::path)
    }
}

impl Sink for Files {
    fn take(&mut self, event: Event<'_>) -> Result<(), ReportError> {
        match (event, &self.run) {
            (Event::Started(report), _) => RunDirectory::create(&self.output, report).map(|run| self.run = Some(run)),
            (Event::Midway(report) | Event::StageEnded(report), Some(run)) => run.checkpoint(report),
            (Event::Finished(report), Some(run)) => run.save(report),
            (Event::AuditStarted(_), _) => audit::prepare(&self.output),
            (Event::AuditFinished(audit), _) => audit::save(audit, &self.output),
            _ => Ok(()),
        }
    }
}
