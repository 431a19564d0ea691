//! A validated plan: everything that a run needs to know before it sends.

use std::time::Duration;

use loadline_core::{rules::Rules, schedule::Arrivals, units::Rate};
use url::Url;

use crate::{Check, Connections, Mix, PlanError, Request, RequestFlags, address::authority};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Plan {
    pub name: String,
    pub connections: Connections,
    pub timeout: Duration,
    pub scenarios: Vec<Scenario>,
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub name: String,
    pub operations: Vec<Operation>,
    /// Picks from `operations`.
    pub mix: Mix,
    pub rules: Rules,
    /// Whether the result may be used to size a deployment.
    pub sizing: bool,
    pub pacing: Pacing,
}

/// A plan's own choices of rates and times. Flags override them, and the profile fills the rest.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pacing {
    pub rate: Option<Rate>,
    pub start_rate: Option<Rate>,
    pub max_rate: Option<Rate>,
    pub duration: Option<Duration>,
    /// `None` lets the search choose.
    pub stage_duration: Option<Duration>,
    pub warmup: Option<Duration>,
    pub cooldown: Option<Duration>,
    pub interval: Option<Duration>,
    pub arrivals: Option<Arrivals>,
}

#[derive(Debug, Clone)]
pub struct Operation {
    pub name: String,
    pub request: Request,
    pub follow_redirects: bool,
    pub check: Check,
}

impl Plan {
    /// A plan with one operation. Its names go into reports, so they hold neither the path nor the query.
    pub fn from_url(url: &str, flags: &RequestFlags) -> Result<Self, PlanError> {
        let request = flags.request(url)?;
        let name = authority(&request.url).to_owned();
        let operation = Operation {
            name: request.method.as_str().to_lowercase(),
            request,
            follow_redirects: flags.location,
            check: flags.check()?,
        };
        let scenario = Scenario {
            name: "default".into(),
            operations: vec![operation],
            mix: Mix::single(),
            rules: Rules::default(),
            sizing: true,
            pacing: Pacing::default(),
        };
        let mut connections = Connections::default();
        flags.configure(&mut connections)?;
        Ok(Self { name, connections, timeout: DEFAULT_TIMEOUT, scenarios: vec![scenario] })
    }
}

impl Scenario {
    /// One URL for each origin that is known before the run.
    pub fn urls(&self) -> Vec<Url> {
        let mut urls: Vec<Url> = Vec::new();
        for url in self.operations.iter().map(|operation| &operation.request.url) {
            if !urls.iter().any(|known| known.origin() == url.origin()) {
                urls.push(url.clone());
            }
        }
        urls
    }
}
