//! The plan file: its keys, its JSON Schema, and how it becomes a [`Plan`].

mod fault;
mod matrix;
pub(crate) mod operation;
mod report;
mod rules;
mod scenario;
pub(crate) mod settings;
mod switches;

use loadline_config::{
    PlanError,
    data::DataSpec,
    http::TargetSpec,
    template::{Environment, Scope},
    yaml::{At, Map, Node, Short, Text, YamlError, YamlFile, unknown},
};
use loadline_core::units::parse_positive_duration;
use loadline_observe::spec::ObserveSpec;
use loadline_stack::{Deployment, StackSpec};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;

pub use self::{matrix::MatrixDefaults, report::Reporting};
use self::{
    matrix::MatrixSpec,
    operation::OperationSpec,
    report::ReportSpec,
    rules::{RulesSpec, SloSpec},
    scenario::{Compiler, ScenarioSpec},
    settings::{ConnectionsSpec, LoadSpec, ProfilesSpec},
    switches::{SwitchSpec, add_switches},
};
use crate::{
    Plan,
    plan::{ALL_SCENARIOS, DEFAULT_SCENARIO, DEFAULT_TIMEOUT},
};

/// A workload for Loadline.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Loadline plan")]
pub struct PlanFile {
    /// The plan's name in reports. By default the file's.
    name: Option<At<String>>,
    #[serde(default)]
    report: ReportSpec,
    /// Texts that depend on an environment variable, used as `{{ switches.NAME }}`.
    #[serde(default)]
    switches: Map<SwitchSpec>,
    /// Base URLs, used as `{{ targets.NAME }}`.
    #[serde(default)]
    targets: Map<At<Short<TargetSpec>>>,
    stack: Option<StackSpec>,
    #[serde(default)]
    observe: ObserveSpec,
    #[serde(default)]
    matrix: MatrixSpec,
    /// Data files, used as `{{ NAME.COLUMN }}`.
    #[serde(default)]
    data: Map<DataSpec>,
    /// Defaults for `{{ params.NAME }}`.
    #[serde(default)]
    params: Map<At<Node>>,
    operations: At<Map<OperationSpec>>,
    /// By default there is one, which runs every operation equally.
    #[serde(default)]
    scenarios: Map<ScenarioSpec>,
    /// Lists of scenarios, which --scenario runs in order by the list's name. One named `all` replaces the usual `all`.
    #[serde(default)]
    groups: Map<Vec<At<String>>>,
    /// The scenario to run when --scenario is not given.
    default_scenario: Option<At<String>>,
    /// How long one request may take. By default 10s.
    timeout: Option<Text>,
    #[serde(default)]
    connections: ConnectionsSpec,
    slo: Option<SloSpec>,
    #[serde(default)]
    rules: RulesSpec,
    #[serde(default)]
    load: LoadSpec,
    #[serde(default)]
    profiles: ProfilesSpec,
}

impl PlanFile {
    /// A JSON Schema of plan files, in draft 7, which editors know best.
    pub fn schema() -> String {
        let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>();
        format!("{:#}\n", schema.as_value())
    }

    /// `source` is what this was parsed from.
    pub fn compile(
        &self,
        source: &YamlFile,
        environment: Environment,
        deployment: Deployment,
    ) -> Result<Plan, PlanError> {
        self.plan(Scope::new(source, environment), deployment).map_err(|error| source.refuse(error))
    }

    fn plan<'a>(&'a self, mut scope: Scope<'a>, deployment: Deployment) -> Result<Plan, YamlError> {
        let stem = scope.source().path().file_stem().unwrap_or_default().to_string_lossy();
        let name: String = self.name.as_ref().map_or(stem.into(), |name| name.value.clone());
        add_switches(&self.switches, &mut scope)?;
        scope.add_targets(&self.targets)?;
        // Many plans are called plan.yaml, and `stack down` on one must not end another's services.
        let path = std::fs::canonicalize(scope.source().path()).unwrap_or_default();
        let digest =
            path.as_os_str().as_encoded_bytes().iter().fold(0u32, |sum, byte| sum.wrapping_mul(31) ^ u32::from(*byte));
        let project = if self.name.is_some() { name.clone() } else { format!("{name}-{digest:08x}") };
        let stack = self.stack.as_ref().map(|stack| stack.compile(&project, deployment, &mut scope)).transpose()?;
        scope.add_params(&self.params)?;
        scope.add_data(&self.data)?;
        let connections = self.connections.compile(&scope)?;
        let (observing, matrix) = (self.observe.compile(&scope)?, self.matrix.compile(&scope)?);
        let reporting = self.report.compile(&scope)?;
        let mut timeout = None;
        settings::set(&mut timeout, &self.timeout, &scope, parse_positive_duration)?;

        if self.operations.value.is_empty() {
            return Err(self.operations.error("a plan needs at least one operation"));
        }
        self.operations.value.iter().try_for_each(|(name, _)| check_label(name.text()))?;
        let implied = ScenarioSpec::default();
        let mut compiler = Compiler { file: self, scope, used: Default::default(), steps: Default::default() };
        let mut scenarios = Vec::new();
        if self.scenarios.is_empty() {
            scenarios.push(compiler.scenario(self.operations.span.holding(DEFAULT_SCENARIO), &implied)?);
        }
        for (name, spec) in self.scenarios.iter() {
            check_label(name.text())?;
            if name.value == ALL_SCENARIOS {
                return Err(name.error("`--scenario all` means every scenario; choose another name"));
            }
            scenarios.push(compiler.scenario(name.text(), spec)?);
        }
        compiler.check_unused()?;
        let mut params = self.scenarios.iter().flat_map(|(_, spec)| spec.params());
        params.try_for_each(|name| compiler.scope.check_param_is_used(name.text()))?;
        if let Some(name) = self.default_scenario.as_ref().filter(|name| self.scenarios.get(&name.value).is_none()) {
            return Err(name.error(unknown("scenario", &name.value, self.scenarios.keys())));
        }
        let default_scenario = self.default_scenario.as_ref().map(|name| name.value.clone());
        Ok(Plan {
            name,
            connections,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            scenarios,
            default_scenario,
            stack,
            observing,
            matrix,
            reporting,
            groups: self.groups()?,
        })
    }

    fn groups(&self) -> Result<Vec<(String, Vec<String>)>, YamlError> {
        let group = |(name, members): (&At<String>, &Vec<At<String>>)| {
            check_label(name.text())?;
            if members.is_empty() || self.scenarios.get(&name.value).is_some() {
                return Err(name.error("a group needs at least one scenario, and a name that no scenario has"));
            }
            match members.iter().find(|member| self.scenarios.get(&member.value).is_none()) {
                Some(member) => Err(member.error(unknown("scenario", &member.value, self.scenarios.keys()))),
                None => Ok((name.value.clone(), members.iter().map(|member| member.value.clone()).collect())),
            }
        };
        self.groups.iter().map(group).collect()
    }
}

/// Names go into directory names, CSV cells and lists on the command line.
pub(crate) fn check_label(name: At<&str>) -> Result<(), YamlError> {
    let is_plain = name.value.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if is_plain && name.value.starts_with(char::is_alphanumeric) && name.value.len() <= 80 {
        return Ok(());
    }
    Err(name.error("a name is up to 80 letters, digits, `-`, `_` and `.`, and begins with a letter or digit"))
}
