//! Why a run could not be made.

use loadline_load::{PrepareError, StartError};
use loadline_net::NetworkError;
use loadline_observe::{KubectlError, ObserveError};
use loadline_plan::SpecError;
use loadline_report::ReportError;
use loadline_stack::StackError;

use crate::fleet::FleetError;

/// A failure of Loadline, its machine or its settings. A failing target is a result, and never one of these.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Observer(#[from] ObserveError),
    #[error(transparent)]
    Generator(#[from] StartError),
    #[error(transparent)]
    Stack(#[from] StackError),
    #[error(transparent)]
    Fleet(#[from] FleetError),
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error("the scenario was skipped: {0}")]
    Skipped(String),
    #[error(transparent)]
    Server(#[from] PrepareError),
}

impl SetupError {
    /// Whether the user's words are at fault, rather than the machine.
    pub fn is_configuration(&self) -> bool {
        match self {
            Self::Spec(_) | Self::Network(_) => true,
            Self::Observer(error) => !matches!(
                error,
                ObserveError::Failed { .. }
                    | ObserveError::Io(_)
                    | ObserveError::Kubectl(KubectlError::Missing(_) | KubectlError::Failed { .. })
            ),
            Self::Fleet(error) => error.is_configuration(),
            Self::Stack(error) => error.is_configuration(),
            Self::Server(error) => matches!(error, PrepareError::Unsuited(_)),
            Self::Generator(_) | Self::Report(_) | Self::Skipped(_) => false,
        }
    }
}
