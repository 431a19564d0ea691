//! A validated plan: everything that a run needs to know before it sends.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use loadline_core::{
    objective::{Metric, Slo, UnknownMetric},
    record::{Pauses, Profile, Unit},
    rules::Rules,
    schedule::Arrivals,
    units::Rate,
};
use url::Url;

use crate::{
    Action, Connections, MatrixDefaults, Mix, Operation, PlanError, PlanFile, PlannedFault, Reporting, RequestFlags,
    Step,
    address::authority,
    http::RequestTemplate,
    inputs::consult_text,
    observing::Observing,
    searchbase,
    stack::{Backend, Deployment, StackPlan},
    template::Environment,
    yaml::{Source, unknown},
};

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
        given.map(|(_, value)| value.clone()).or_else(|| consult_text("variable", name, || std::env::var(name).ok()))
    }
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub name: String,
    pub operations: Vec<Operation>,
    /// Picks from `operations`.
    pub mix: Mix,
    /// A sweep's stages, in order. `operations` and `mix` are then the whole mix with the first values, for a warm-up.
    pub variants: Vec<Variant>,
    pub faults: Vec<PlannedFault>,
    pub rules: Rules,
    /// Whether the result may be used to size a deployment.
    pub sizing: bool,
    /// Each operation opens a session and holds it, and every rate is a count of sessions.
    pub idle: bool,
    /// What holds before a profile is chosen. See [`Self::pacing_for`].
    pub pacing: Pacing,
    /// By the profile's name, with `pacing` already laid under each.
    pub profiles: BTreeMap<&'static str, Pacing>,
}

/// One combination of a sweep's values.
#[derive(Debug, Clone)]
pub struct Variant {
    /// Such as `payload=small,operation=search`.
    pub name: String,
    pub operations: Vec<Operation>,
    pub mix: Mix,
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
    /// The rate of a spike's overload.
    pub spike_rate: Option<Rate>,
    pub warmup: Option<Duration>,
    pub budget: Option<Duration>,
    pub cooldown: Option<Duration>,
    pub interval: Option<Duration>,
    pub arrivals: Option<Arrivals>,
}

impl Plan {
    /// A built-in suite by its name, a plan file if `target` names a file or looks like a plan's name, and otherwise a URL.
    pub fn from_target(target: &str, flags: &RequestFlags, loading: &Loading) -> Result<Self, PlanError> {
        let plan = match (target, loading.scenario_files.as_deref()) {
            (searchbase::NAME, files) => Self::load(&searchbase::suite(files)?, flags, loading),
            (_, Some(_)) => Err(PlanError::new(
                "a directory of scenario files needs a built-in suite; to choose a plan's scenarios, use --scenario",
            )),
            _ if Self::is_file(target) => Self::from_file(Path::new(target), flags, loading),
            _ => Self::from_url(target, flags),
        }?;
        if plan.stack.is_none() && loading.deployment.backend.is_some_and(|backend| backend != Backend::None) {
            return Err(PlanError::new(
                "there is no stack to start; give a plan with a `stack` section, or a built-in suite",
            ));
        }
        Ok(plan)
    }

    pub(crate) fn is_file(target: &str) -> bool {
        let path = Path::new(target);
        let is_yaml = path.extension().is_some_and(|end| end == "yaml" || end == "yml") && !target.contains(':');
        let exists = || consult_text("existence", path, || (path.exists() && !path.is_dir()).then(String::new));
        is_yaml || target == searchbase::NAME || exists().is_some()
    }

    /// A plan with one operation. Its names go into reports, so they hold neither the path nor the query.
    pub fn from_url(url: &str, flags: &RequestFlags) -> Result<Self, PlanError> {
        let request = flags.request(url)?;
        let (name, method) = (authority(&request.url).to_owned(), request.method.as_str().to_lowercase());
        let action = Action::Http(RequestTemplate::fixed(request, flags.location));
        Self::single(name, Operation::single(method, action, flags.check()?), flags)
    }

    /// A plan that runs one operation, with the connections that `flags` ask for.
    pub fn single(name: String, operation: Operation, flags: &RequestFlags) -> Result<Self, PlanError> {
        let mut connections = Connections::default();
        flags.configure(&mut connections)?;
        let scenarios = vec![Scenario::single(DEFAULT_SCENARIO, operation)];
        let (observing, matrix, reporting, groups) = Default::default();
        Ok(Self {
            name,
            connections,
            timeout: DEFAULT_TIMEOUT,
            scenarios,
            default_scenario: None,
            stack: None,
            observing,
            matrix,
            reporting,
            groups,
        })
    }

    pub fn from_file(path: &Path, flags: &RequestFlags, loading: &Loading) -> Result<Self, PlanError> {
        Self::load(&Source::read(path)?, flags, loading)
    }

    /// The flags that concern connections override it, and the others are refused.
    fn load(source: &Source, flags: &RequestFlags, loading: &Loading) -> Result<Self, PlanError> {
        flags.refuse_request_flags()?;
        let mut plan =
            source.parse::<PlanFile>()?.compile(source, &|name| loading.variable(name), loading.deployment)?;
        flags.configure(&mut plan.connections)?;
        Ok(plan)
    }

    pub fn from_source(source: &Source, environment: Environment) -> Result<Self, PlanError> {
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

impl Scenario {
    /// A sizing scenario of one operation, under the default rules.
    pub fn single(name: impl Into<String>, operation: Operation) -> Self {
        Self {
            name: name.into(),
            operations: vec![operation],
            mix: Mix::single(),
            variants: Vec::new(),
            faults: Vec::new(),
            rules: Rules::default(),
            sizing: true,
            idle: false,
            pacing: Pacing::default(),
            profiles: BTreeMap::new(),
        }
    }

    pub fn pacing_for(&self, profile: Profile) -> &Pacing {
        self.profiles.get(profile.name()).unwrap_or(&self.pacing)
    }

    /// This scenario with the workload of one of its variants.
    pub fn with_variant(&self, variant: &Variant) -> Self {
        let Variant { operations, mix, .. } = variant.clone();
        let mut rules = self.rules.clone();
        let is_run = |name: &String| operations.iter().any(|operation| operation.name == *name);
        rules.operations.retain(|name, _| is_run(name));
        rules.steps.retain(|name, _| is_run(name));
        Self { operations, mix, rules, variants: Vec::new(), ..self.clone() }
    }

    /// The scenarios to run under `profile`. A search has stages of its own, so each variant gets a search.
    pub fn runs(&self, profile: Option<Profile>) -> Vec<Self> {
        if profile != Some(Profile::Discover) || self.variants.is_empty() {
            return vec![self.clone()];
        }
        let alone =
            |variant: &Variant| Self { name: format!("{},{}", self.name, variant.name), ..self.with_variant(variant) };
        self.variants.iter().map(alone).collect()
    }

    /// The most time that one run of an operation spends thinking or listening. Load takes this long to build up.
    pub fn longest_think(&self) -> Duration {
        self.all_operations().map(|operation| operation.pauses().1).max().unwrap_or_default()
    }

    pub fn pauses(&self) -> Pauses {
        let mean_seconds = self.mean_over_mix(|operation| operation.pauses().0.as_secs_f64());
        Pauses { mean_seconds, longest_seconds: self.longest_think().as_secs_f64() }
    }

    pub fn requests_per_operation(&self) -> f64 {
        self.mean_over_mix(|operation| operation.steps.len() as f64)
    }

    fn mean_over_mix(&self, of: impl Fn(&Operation) -> f64) -> f64 {
        let weighted = self.operations.iter().zip(self.mix.weights()).map(|(it, weight)| of(it) * f64::from(*weight));
        weighted.sum::<f64>() / self.mix.cycle_length() as f64
    }

    /// What its rates count. A mix of single actions of several kinds is of requests.
    pub fn unit(&self) -> Unit {
        let mut units = self.steps().map(|step| step.action.unit());
        match units.next() {
            _ if self.idle => Unit::Sessions,
            _ if self.all_operations().any(|operation| operation.steps.len() > 1) => Unit::Flows,
            first => first.filter(|first| units.all(|unit| unit == *first)).unwrap_or_default(),
        }
    }

    /// Refuses an objective on a metric that what it is set for does not produce.
    pub fn check_objectives(&self) -> Result<(), UnknownMetric> {
        let check = |slo: &Slo, steps: &mut dyn Iterator<Item = &Step>| {
            let mut produced: Vec<_> = steps.flat_map(|step| step.action.timings()).collect();
            produced.sort();
            produced.dedup();
            let metrics: Vec<_> = [Metric::LATENCY].into_iter().chain(produced.into_iter().map(Metric::from)).collect();
            slo.objectives.iter().try_for_each(|objective| objective.check_metric(&metrics))
        };
        check(&Slo { objectives: self.rules.objectives.clone(), errors: None }, &mut self.steps())?;
        for operation in self.all_operations() {
            self.rules.operations.get(&operation.name).map_or(Ok(()), |slo| check(slo, &mut operation.steps.iter()))?;
            for (name, slo) in self.rules.steps.get(&operation.name).into_iter().flatten() {
                check(slo, &mut operation.steps.iter().filter(|step| step.name == *name))?;
            }
        }
        Ok(())
    }

    /// What is left without the operations that are skipped for `reason`, and their names. It sizes nothing,
    /// since its mix is not the plan's.
    pub fn without(&self, reason: &str) -> Option<(Self, Vec<String>)> {
        let is_skipped = |operation: &Operation| operation.skip.as_ref().is_some_and(|skip| skip.reason == reason);
        let rest = |name: &str, operations: &[Operation], mix: &Mix| {
            let kept = operations.iter().cloned().zip(mix.weights().iter().copied()).filter(|(it, _)| !is_skipped(it));
            let (operations, weights) = kept.unzip();
            Some(Variant { name: name.to_owned(), operations, mix: Mix::new(weights)? })
        };
        let mut names: Vec<_> = self.all_operations().filter(|it| is_skipped(it)).map(|it| it.name.clone()).collect();
        names.sort();
        names.dedup();
        let variants = self.variants.iter().filter_map(|it| rest(&it.name, &it.operations, &it.mix)).collect();
        Some((Self { variants, sizing: false, ..self.with_variant(&rest("", &self.operations, &self.mix)?) }, names))
    }

    pub fn all_operations(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().chain(self.variants.iter().flat_map(|variant| &variant.operations))
    }

    /// Every step that it can run, in any variant.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.all_operations().flat_map(|operation| &operation.steps)
    }

    /// One URL for each origin that is known before the run.
    pub fn urls(&self) -> Vec<Url> {
        let mut urls: Vec<Url> = Vec::new();
        for url in self.steps().filter_map(|step| step.action.known_url()) {
            if !urls.iter().any(|known| known.origin() == url.origin()) {
                urls.push(url.clone());
            }
        }
        urls
    }
}
