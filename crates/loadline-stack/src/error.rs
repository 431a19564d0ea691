//! Why a stack could not be started, changed or removed, and what to do next.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use loadline_core::units::show_duration;

#[derive(Debug, thiserror::Error)]
pub enum StackError {
    #[error("{when}, the service was {}", format!("{found:?}").to_lowercase())]
    NotLanded { when: &'static str, found: crate::Condition },
    #[error("Docker is not available ({0}); install and start it, or use --stack process")]
    NoDocker(String),
    #[error("Docker Compose v2 or later was not found; install the `docker compose` plugin, or use --stack process")]
    NoCompose,
    #[error("another run or matrix is using the project `{0}`; wait for it to end")]
    Busy(String),
    #[error("the Compose project `{0}` exists and was not started by Loadline; stop it, or change `stack.project`")]
    Foreign(String),
    #[error(
        "`{service}` cannot have {address} ({cause}); free that port (`loadline stack down` clears an earlier stack), or change `publish`"
    )]
    PortTaken { service: String, address: SocketAddr, cause: io::Error },
    #[error("cannot start `{service}` with the program `{program}` ({cause}); check its `command`")]
    Spawn { service: String, program: String, cause: io::Error },
    #[error("`{service}` ended before it was ready; check its settings. Its last output:\n{log}")]
    Ended { service: String, log: String },
    #[error(
        "`{service}` was not ready after {} ({cause}); check that it listens on its port, or raise `ready.timeout`. Its last output:\n{log}",
        show_duration(*waited)
    )]
    NotReady { service: String, waited: Duration, cause: String, log: String },
    #[error("`{command}` failed:\n{output}")]
    Docker { command: String, output: String },
    #[error("cannot make an image of this binary ({0}); build the project's Dockerfile and name it in `stack.image`")]
    Image(String),
    #[error("the stack has no service `{0}`")]
    UnknownService(String),
    #[error("cannot keep the stack's state in {} ({cause}); make it yours and writable", path.display())]
    State { path: PathBuf, cause: io::Error },
}

impl StackError {
    /// Whether the user's words are at fault, rather than the machine or a service.
    pub fn is_configuration(&self) -> bool {
        matches!(self, Self::Busy(_) | Self::Foreign(_) | Self::UnknownService(_))
    }

    /// Whether the machine lacks what this back end needs.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::NoDocker(_) | Self::NoCompose)
    }
}

/// The end of a log or of a command's output, indented and made safe for a terminal.
pub(crate) fn tail(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(&output[output.len().saturating_sub(4096)..]);
    let lines: Vec<_> = text.lines().map(|line| format!("    {}", line.replace(char::is_control, " "))).collect();
    if lines.is_empty() { "    (none)".to_owned() } else { lines[lines.len().saturating_sub(15)..].join("\n") }
}
