//! Reading saved runs, matrices and audits, and refusing what is none of them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use loadline_core::{
    matrix::{self, MOST_TRIALS, Matrix},
    record::{self, Report},
};
use loadline_history::Audit;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::error::Category;

use crate::{audit, directory::REPORT_FILE, matrix::MATRIX_FILE, searchbase};

/// A 30-day soak is smaller than this.
const MAX_BYTES: u64 = 8 << 30;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {problem}", path.display())]
pub struct ReadError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0}; give a run's directory or its {REPORT_FILE}")]
    Io(#[from] io::Error),
    #[error("it holds no {REPORT_FILE} or {MATRIX_FILE}; give the directory of one run or matrix")]
    NoRecord,
    #[error("it is larger than 8 GiB, which no report is; give a run's {REPORT_FILE}")]
    TooLarge,
    #[error("it is empty or cut off at line {0}; copy the whole file again")]
    CutOff(usize),
    #[error("it is not JSON ({0}); give a run's directory or its {REPORT_FILE}")]
    NotJson(serde_json::Error),
    #[error("it has no `schema_version`, so it is not a load report; give a run's directory or its {REPORT_FILE}")]
    Unversioned,
    #[error("its schema_version {0:?} is not that of a load report or a matrix; give a run's {REPORT_FILE}")]
    Foreign(String),
    #[error("its schema_version {0:?} is newer than the {1} that this Loadline reads; upgrade Loadline")]
    Newer(String, &'static str),
    #[error("it is damaged, or from a newer Loadline: {0}")]
    Damaged(serde_json::Error),
    #[error("its grid has over {MOST_TRIALS} runs, which is more than a matrix may have")]
    GridTooLarge,
    #[error("it is {found}, where {needed} is needed")]
    OtherKind { found: &'static str, needed: &'static str },
}

#[derive(Debug, Clone)]
pub enum Record {
    Run(Box<Report>),
    Matrix(Box<Matrix>),
    Audit(Box<Audit>),
}

#[derive(Debug, Clone)]
pub struct Saved {
    /// The JSON file itself, even when its directory was named.
    pub file: PathBuf,
    pub record: Record,
}

impl Saved {
    /// Reads a record's file, or the directory that holds it.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let audit = || Some(path.join(audit::JSON_FILE)).filter(|file| file.exists());
        let file = record_file(path)
            .or_else(audit)
            .ok_or_else(|| ReadError { path: path.to_owned(), problem: Problem::NoRecord })?;
        match parse_file(&file) {
            Ok(record) => Ok(Self { file, record }),
            Err(problem) => Err(ReadError { path: file, problem }),
        }
    }

    /// Like [`Saved::read`], but a directory of runs, such as an `--output`, gives each of them, oldest first.
    pub fn read_all(path: &Path) -> Result<Vec<Self>, ReadError> {
        runs_in(path).iter().map(|run| Self::read(run)).collect()
    }

    /// Like [`Saved::read`], but a directory of runs gives the last that began.
    pub fn read_newest(path: &Path) -> Result<Self, ReadError> {
        Self::read(runs_in(path).last().map_or(path, PathBuf::as_path))
    }

    pub fn directory(&self) -> &Path {
        self.file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Whether Loadline wrote it under its usual name, so that the files beside it were rendered from it.
    pub fn owns_its_directory(&self) -> bool {
        let (name, version) = match &self.record {
            Record::Run(report) => (REPORT_FILE, &report.loadline_version),
            Record::Matrix(matrix) => (MATRIX_FILE, &matrix.loadline_version),
            Record::Audit(audit) => (audit::JSON_FILE, &audit.schema_version),
        };
        self.file.ends_with(name) && !version.is_empty()
    }

    pub fn run(&self) -> Result<&Report, ReadError> {
        match &self.record {
            Record::Run(report) => Ok(report),
            _ => Err(self.is_not("a single run")),
        }
    }

    pub fn matrix(&self) -> Result<&Matrix, ReadError> {
        match &self.record {
            Record::Matrix(matrix) => Ok(matrix),
            _ => Err(self.is_not("a matrix")),
        }
    }

    fn is_not(&self, needed: &'static str) -> ReadError {
        let found = match self.record {
            Record::Run(_) => "a single run",
            Record::Matrix(_) => "a matrix",
            Record::Audit(_) => "an audit",
        };
        ReadError { path: self.file.clone(), problem: Problem::OtherKind { found, needed } }
    }
}

/// The runs of a directory of runs, whose names sort by time. Any other path stands for itself.
fn runs_in(path: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut runs: Vec<_> = children.filter(|child| child.join(REPORT_FILE).is_file()).collect();
    runs.sort();
    if runs.is_empty() || record_file(path).is_some() { vec![path.to_owned()] } else { runs }
}

pub(crate) fn record_file(path: &Path) -> Option<PathBuf> {
    match path.is_dir() {
        true => [REPORT_FILE, MATRIX_FILE].map(|name| path.join(name)).into_iter().find(|file| file.exists()),
        false => Some(path.to_owned()),
    }
}

#[derive(Deserialize)]
struct Header {
    schema_version: Option<String>,
    loadline_version: Option<String>,
}

fn parse_file(file: &Path) -> Result<Record, Problem> {
    if fs::metadata(file)?.len() > MAX_BYTES {
        return Err(Problem::TooLarge);
    }
    let bytes = fs::read(file)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let header: Header = serde_json::from_str(&text).map_err(|error| match error.classify() {
        Category::Eof => Problem::CutOff(error.line()),
        Category::Data => Problem::Unversioned,
        Category::Syntax | Category::Io => Problem::NotJson(error),
    })?;
    let schema = header.schema_version.ok_or(Problem::Unversioned)?;
    match schema.as_str() {
        searchbase::REPORT_SCHEMA if header.loadline_version.is_none() => {
            Ok(Record::Run(Box::new(searchbase::adopt_report(parse(&text)?).map_err(Problem::Damaged)?)))
        }
        searchbase::REPORT_SCHEMA => {
            Ok(Record::Run(Box::new(searchbase::restore_report(parse(&text)?).map_err(Problem::Damaged)?)))
        }
        record::SCHEMA_VERSION => Ok(Record::Run(parse(&text)?)),
        matrix::SCHEMA_VERSION | searchbase::MATRIX_SCHEMA => {
            let matrix: Box<Matrix> = parse(&text)?;
            let sizes =
                [matrix.scenarios.len(), matrix.cpus.len(), matrix.ram_gib.len(), matrix.repeats.max(1) as usize];
            let too_large = sizes.into_iter().fold(1, usize::saturating_mul) > MOST_TRIALS;
            if too_large { Err(Problem::GridTooLarge) } else { Ok(Record::Matrix(matrix)) }
        }
        loadline_history::SCHEMA_VERSION => Ok(Record::Audit(audit::read(&text).map_err(Problem::Damaged)?.into())),
        _ => Err(unknown(schema)),
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    serde_json::from_str(text).map_err(Problem::Damaged)
}

fn unknown(schema: String) -> Problem {
    fn split(schema: &str) -> Option<(&str, u32)> {
        let (family, version) = schema.split_once("/v")?;
        Some((family, version.parse().ok()?))
    }
    let known = [record::SCHEMA_VERSION, matrix::SCHEMA_VERSION, searchbase::REPORT_SCHEMA, searchbase::MATRIX_SCHEMA];
    let is_older = |known: &&str| split(known).zip(split(&schema)).is_some_and(|(a, b)| a.0 == b.0 && a.1 < b.1);
    match known.into_iter().find(is_older) {
        Some(older) => Problem::Newer(schema, older),
        None => Problem::Foreign(schema.chars().take(80).collect()),
    }
}
