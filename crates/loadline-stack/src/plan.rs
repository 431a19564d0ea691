//! The services that a plan declares, laid out on the back end that will run them.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use loadline_core::{resources::Role, tracker::Limits};

/// What `stack.data` stands for in a template. Each back end puts a fresh, shared directory in its place.
pub const DATA_DIRECTORY: &str = "/loadline-data";
/// As a command's first word, this binary.
pub const OWN_COMMAND: &str = "loadline";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Backend {
    /// The services are already running.
    None,
    #[default]
    Process,
    Compose,
}

impl Backend {
    pub const ALL: [Self; 3] = [Self::None, Self::Process, Self::Compose];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Process => "process",
            Self::Compose => "compose",
        }
    }
}

/// How the user wants a plan's stack run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Deployment {
    /// By default the plan chooses.
    pub backend: Option<Backend>,
    /// The stack outlives the command, so it has its fixed ports and its services for remote observers.
    pub standalone: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StackPlan {
    pub project: String,
    pub backend: Backend,
    /// Under Compose, the services have no route out of their network.
    pub isolated: bool,
    /// An image of Loadline, instead of one made from the running binary.
    pub image: Option<String>,
    /// Where the plan's relative paths begin.
    pub directory: PathBuf,
    /// Each comes after those that it waits for.
    pub services: Vec<ServicePlan>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ServicePlan {
    pub name: String,
    pub role: Role,
    /// Empty when its image brings its own.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Compose's own keys for it, as written.
    pub compose: serde_json::Map<String, serde_json::Value>,
    /// The port that it listens on.
    pub port: u16,
    /// Where this machine reaches it. `None` for a job, which has no port and is only run on request.
    pub address: Option<SocketAddr>,
    /// A path that answers 2xx once it is ready. Without one, it is ready when it accepts a connection.
    pub ready_path: Option<String>,
    pub ready_timeout: Duration,
    pub after: Vec<String>,
    pub limits: Limits,
    /// It is a built-in stand-in for the system under test.
    pub stand_in: bool,
    /// The stack does without it if its image cannot be had.
    pub optional: bool,
}

impl StackPlan {
    /// The services that are started with the stack.
    pub fn started(&self) -> impl Iterator<Item = &ServicePlan> {
        self.services.iter().filter(|service| service.address.is_some() || self.backend == Backend::None)
    }

    pub fn announcement(&self) -> String {
        let names: Vec<_> = self.started().map(|service| service.name.as_str()).collect();
        format!("Starting {} ({})", names.join(", "), self.backend.name())
    }

    pub fn is_managed(&self) -> bool {
        self.backend != Backend::None
    }
}

impl ServicePlan {
    pub fn url(&self) -> Option<String> {
        self.address.map(|address| format!("http://{address}"))
    }

    /// Whether a container of it runs the image of Loadline.
    pub fn uses_own_image(&self) -> bool {
        !self.compose.contains_key("image") && !self.compose.contains_key("build")
    }
}
