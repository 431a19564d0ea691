//! A validated plan: everything that a run needs to know before it sends.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use loadline_config::{
    PlanError,
    template::Environment,
    yaml::{YamlFile, unknown},
};
use loadline_load::Operation;
use loadline_net::Connections;
use loadline_observe::spec::Observing;
use loadline_stack::{Backend, Deployment, StackPlan};

use crate::{MatrixDefaults, PlanFile, Reporting, Scenario, searchbase};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
pub const DEFAULT_SCENARIO: &str = "default";
pub const ALL_SCENARIOS: &str = "all";

#[derive(Debug, Clone)]
pub struct Plan {
    pub name: String,
    pub connections: Connections,
    pub timeout: Duration,
    pub scenarios: Vec<Scenario>,
    pub default_scenario: Option<String>,
    pub stack: Option<StackPlan>,
    pub observing: Observing,
    pub matrix: MatrixDefaults,
    pub reporting: Reporting,
    /// Named lists of scenarios.
    pub groups: Vec<(String, Vec<String>)>,
}

/// What a command line changes in how a plan file is read.
#[derive(Debug, Clone, Default)]
pub struct Loading {
    pub deployment: Deployment,
    /// Values for `env.NAME` that come before the environment's.
    pub variables: Vec<(String, String)>,
    /// Scenario files that take the place of a built-in suite's own.
    pub scenario_files: Option<PathBuf>,
}

impl Loading {
    fn variable(&self, name: &str) -> Option<String> {
        let given = self.variables.iter().find(|(known, _)| known == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok())
    }
}

impl Plan {
    /// A built-in suite by its name, or a plan file if `target` names a file or looks like a plan's name. Otherwise it
    /// is taken for a URL, and `of_url` gives the plan.
    pub fn open(
        target: &str,
        loading: &Loading,
        of_url: impl FnOnce() -> Result<Self, PlanError>,
    ) -> Result<Self, PlanError> {
        let plan = match (target, loading.scenario_files.as_deref()) {
            (searchbase::NAME, files) => Self::load(&searchbase::suite(files)?, loading),
            (_, Some(_)) => Err(PlanError::new(
                "a directory of scenario files needs a built-in suite; to choose a plan's scenarios, use --scenario",
            )),
            _ if Self::is_file(target) => Self::load(&YamlFile::read(Path::new(target))?, loading),
            _ => of_url(),
        }?;
        if plan.stack.is_none() && loading.deployment.backend.is_some_and(|backend| backend != Backend::None) {
            return Err(PlanError::new(
                "there is no stack to start; give a plan with a `stack` section, or a built-in suite",
            ));
        }
        Ok(plan)
    }

    pub fn is_file(target: &str) -> bool {
        let path = Path::new(target);
        let is_yaml = path.extension().is_some_and(|end| end == "yaml" || end == "yml") && !target.contains(':');
        is_yaml || target == searchbase::NAME || (path.exists() && !path.is_dir())
    }

    /// A plan that runs one operation.
    pub fn single(name: &str, operation: Operation) -> Self {
        let (connections, default_scenario, stack, observing, matrix, reporting, groups) = Default::default();
        let (name, scenarios) = (name.to_owned(), vec![Scenario::single(DEFAULT_SCENARIO, operation)]);
        Self {
            name,
            connections,
            timeout: DEFAULT_TIMEOUT,
            scenarios,
            default_scenario,
            stack,
            observing,
            matrix,
            reporting,
            groups,
        }
    }

    fn load(source: &YamlFile, loading: &Loading) -> Result<Self, PlanError> {
        source.parse::<PlanFile>()?.compile(source, &|name| loading.variable(name), loading.deployment)
    }

    pub fn from_source(source: &YamlFile, environment: Environment) -> Result<Self, PlanError> {
        source.parse::<PlanFile>()?.compile(source, environment, Deployment::default())
    }

    /// The scenarios that `--scenario` asks for: names of scenarios or groups with commas between, or `all`.
    pub fn select(&self, names: Option<&str>) -> Result<Vec<&Scenario>, PlanError> {
        let known = || self.scenarios.iter().map(|scenario| scenario.name.as_str());
        let groups = || self.groups.iter().map(|(name, _)| name.as_str());
        let find = |name: &str| {
            let found = self.scenarios.iter().find(|scenario| scenario.name == name);
            found.ok_or_else(|| PlanError::flag("--scenario", unknown("scenario", name, known().chain(groups()))))
        };
        let expand = |name| match self.groups.iter().find(|(group, _)| group == name) {
            Some((_, members)) => members.iter().map(String::as_str).collect(),
            None if name == ALL_SCENARIOS => known().collect(),
            None => vec![name],
        };
        match names.or(self.default_scenario.as_deref()) {
            None if self.scenarios.len() > 1 => Err(PlanError::new(format!(
                "the plan has several scenarios; add --scenario with `all` or any of: {}",
                known().collect::<Vec<_>>().join(", ")
            ))),
            None => Ok(self.scenarios.iter().collect()),
            Some(names) => names.split(',').map(str::trim).flat_map(expand).map(find).collect(),
        }
    }
}
