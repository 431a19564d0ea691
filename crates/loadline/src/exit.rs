//! The one place where verdicts and errors become exit codes.

use std::{fmt::Display, process::ExitCode};

use loadline_config::PlanError;
use loadline_core::{compare::ComparisonOutcome, judge::Unjudgeable, record::Verdict};
use loadline_engine::SetupError;
use loadline_lab::ServeError;
use loadline_report::{ReadError, ReportError};
use loadline_stack::StackError;

use crate::output;

pub const HELP: &str = "Exit codes:
  0    Finished, valid and within its rules
  1    Set-up, process-control or output failure; in an audit also a failed scenario
  2    Bad or unsafe configuration; nothing was sent
  3    A critical delivery finding, under --fail-on-correctness
  4    The target missed a gate, no rate was stable, or a comparison found a regression
  5    The measurement is invalid or inconclusive, or every scenario was skipped
  130  Interrupted; the report is written";

/// In rising order of precedence, so that `max` picks the one that applies when several do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    GateMissed,
    Invalid,
    SetupFailed,
    CriticalFinding,
    BadConfiguration,
    Interrupted,
}

const CODES: [(Exit, u8); 7] = [
    (Exit::Done, 0),
    (Exit::SetupFailed, 1),
    (Exit::BadConfiguration, 2),
    (Exit::CriticalFinding, 3),
    (Exit::GateMissed, 4),
    (Exit::Invalid, 5),
    (Exit::Interrupted, 130),
];

impl Exit {
    /// How another Loadline ended.
    pub fn from_code(code: Option<i32>) -> Self {
        CODES.iter().find(|(_, known)| Some(i32::from(*known)) == code).map_or(Self::SetupFailed, |(exit, _)| *exit)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        CODES.iter().find(|(known, _)| *known == exit).map_or(Self::FAILURE, |(_, code)| Self::from(*code))
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Passed => Self::Done,
            Verdict::Failed => Self::GateMissed,
            Verdict::Invalid => Self::Invalid,
            Verdict::Interrupted => Self::Interrupted,
        }
    }
}

impl From<ComparisonOutcome> for Exit {
    fn from(outcome: ComparisonOutcome) -> Self {
        match outcome {
            ComparisonOutcome::NoRegression => Self::Done,
            ComparisonOutcome::Regression => Self::GateMissed,
            ComparisonOutcome::Inconclusive => Self::Invalid,
        }
    }
}

/// A failure of Loadline or its configuration. A failing target is a result, and never one of these.
#[derive(Debug)]
pub struct Fatal {
    exit: Exit,
    message: String,
}

impl Fatal {
    pub fn configuration(error: impl Display) -> Self {
        Self { exit: Exit::BadConfiguration, message: error.to_string() }
    }

    pub fn setup(error: impl Display) -> Self {
        Self { exit: Exit::SetupFailed, message: error.to_string() }
    }

    pub fn report(self) -> Exit {
        output::progress(format_args!("error: {}", output::printable(&self.message)));
        self.exit
    }
}

impl From<PlanError> for Fatal {
    fn from(error: PlanError) -> Self {
        Self::configuration(error)
    }
}

impl From<SetupError> for Fatal {
    fn from(error: SetupError) -> Self {
        if error.is_configuration() { Self::configuration(error) } else { Self::setup(error) }
    }
}

impl From<ReadError> for Fatal {
    fn from(error: ReadError) -> Self {
        Self::configuration(error)
    }
}

impl From<Unjudgeable> for Fatal {
    fn from(error: Unjudgeable) -> Self {
        let exit = if error == Unjudgeable::Invalid { Exit::Invalid } else { Exit::BadConfiguration };
        Self { exit, message: format!("cannot apply --slo: {error}") }
    }
}

impl From<ReportError> for Fatal {
    fn from(error: ReportError) -> Self {
        Self::setup(error)
    }
}

impl From<ServeError> for Fatal {
    fn from(error: ServeError) -> Self {
        match error {
            ServeError::Arguments(_) | ServeError::PortVariable { .. } => Self::configuration(error),
            _ => Self::setup(error),
        }
    }
}

impl From<StackError> for Fatal {
    fn from(error: StackError) -> Self {
        SetupError::from(error).into()
    }
}
