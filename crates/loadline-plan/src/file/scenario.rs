//! Scenarios as a plan file writes them: mixes, parameters and sweeps.

use std::{cell::Cell, collections::BTreeSet};

use loadline_config::{
    template::Scope,
    yaml::{At, Map, Node, Short, YamlError, unknown},
};
use loadline_core::{objective::Slo, record::Profile, rules::Rules};
use loadline_load::{Mix, Operation, Workload};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    PlanFile, check_label,
    fault::{self, FaultSpec},
    operation::OperationSpec,
    rules::{RulesSpec, SloSpec},
    settings::{LoadSpec, ProfilesSpec},
};
use crate::{Pacing, Scenario, Variant};

const VARIANT_LIMIT: usize = 256;
/// Over all scenarios and variants, which multiply.
const STEP_LIMIT: usize = 10_000;

/// A workload, and how it is run and judged. Its settings replace the plan's.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ScenarioSpec {
    /// For each operation, its weight or an entry. By default every operation, equally.
    mix: Option<At<Map<At<Short<EntrySpec>>>>>,
    /// Values for `params.NAME`.
    params: Map<At<Node>>,
    /// For each parameter, a list of values. Every combination runs as a stage of its own.
    /// The key `operation` lists entries of the mix to run one at a time.
    sweep: Map<Vec<At<Node>>>,
    /// The name of each stage of a sweep, as a template over `params`. By default it lists the values.
    stage_name: Option<At<String>>,
    slo: Option<SloSpec>,
    rules: RulesSpec,
    load: LoadSpec,
    profiles: ProfilesSpec,
    /// What is done to the stack's services under a fixed rate. Such a scenario sizes nothing.
    faults: Vec<At<FaultSpec>>,
    /// False for a diagnostic scenario, which reports no safe capacity. A sweep never does.
    sizing: Option<At<bool>>,
    /// Hold each operation's last step open to the end of the stage. Every rate is then a count of sessions.
    idle: Option<At<bool>>,
}

/// An operation in a mix, under a name and with parameters of its own.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct EntrySpec {
    /// By default the entry's name.
    operation: Option<At<String>>,
    /// By default 1.
    weight: Option<u32>,
    /// Values for `params.NAME`, in this entry alone.
    params: Map<At<Node>>,
}

struct Entry<'a> {
    name: &'a At<String>,
    operation: &'a At<String>,
    weight: u32,
    params: Option<&'a Map<At<Node>>>,
}

/// One value for each key of a sweep.
type Choice<'a> = Vec<(&'a str, &'a At<Node>)>;

/// Compiles the scenarios of one file.
pub struct Compiler<'a> {
    pub file: &'a PlanFile,
    pub scope: Scope<'a>,
    pub used: BTreeSet<&'a str>,
    pub steps: Cell<usize>,
}

impl<'a> Compiler<'a> {
    pub fn scenario(&mut self, name: At<&str>, spec: &'a ScenarioSpec) -> Result<Scenario, YamlError> {
        let entries = self.entries(spec)?;
        self.used.extend(entries.iter().map(|entry| entry.operation.value.as_str()));
        let choices = spec.choices()?;
        let whole_mix = choices[0].iter().copied().filter(|(key, _)| *key != "operation").collect();
        let Variant { workload, .. } = self.variant(name, spec, &entries, &whole_mix)?;
        let idle = spec.idle.filter(|idle| idle.value);
        for (idle, operation) in
            idle.iter().flat_map(|idle| workload.operations.iter().map(move |operation| (idle, operation)))
        {
            operation.check_can_idle().map_err(|why| idle.error(format!("`{}`: {why}", operation.name)))?;
        }
        let swept = choices.iter().filter(|choice| !choice.is_empty());
        let variants: Vec<_> =
            swept.map(|choice| self.variant(name, spec, &entries, choice)).collect::<Result<_, _>>()?;
        if let Some(sizing) = spec.sizing.filter(|sizing| sizing.value && !variants.is_empty()) {
            return Err(sizing.error("a sweep compares its stages and sizes nothing; remove this key"));
        }
        let mut scope = self.scope.clone();
        scope.add_params(&spec.params)?;
        let pacing = |layers: &[&LoadSpec]| {
            let mut pacing = Pacing::default();
            layers.iter().try_for_each(|layer| layer.apply(&mut pacing, &scope)).map(|()| pacing)
        };
        let profiles = self.file.profiles.by_name().into_iter().zip(spec.profiles.by_name());
        let profiles = profiles.map(|((profile, plans), (_, own))| {
            let mut layered = pacing(&[&self.file.load, plans, &spec.load, own])?;
            // A smoke test stays gentle, whatever rate the plan has for its real runs.
            if profile == Profile::Smoke.name() {
                layered.rate = pacing(&[plans, own])?.rate;
            }
            Ok((profile, layered))
        });
        let services: Vec<_> = self.file.stack.iter().flat_map(|stack| stack.service_names()).collect();
        if let Some(fault) = spec.faults.first().filter(|_| !variants.is_empty()) {
            return Err(fault.error("a sweep cannot have faults; give them a scenario of their own"));
        }
        Ok(Scenario {
            faults: spec.faults.iter().map(|it| fault::compile(it, &services, &scope)).collect::<Result<_, _>>()?,
            name: name.value.into(),
            workload,
            rules: self.rules(spec, &entries)?,
            sizing: variants.is_empty() && spec.faults.is_empty() && spec.sizing.is_none_or(|sizing| sizing.value),
            variants,
            pacing: pacing(&[&self.file.load, &spec.load])?,
            profiles: profiles.collect::<Result<_, _>>()?,
        })
    }

    fn entries(&self, spec: &'a ScenarioSpec) -> Result<Vec<Entry<'a>>, YamlError> {
        let plain = |name, weight| Entry { name, operation: name, weight, params: None };
        let Some(mix) = &spec.mix else {
            return Ok(self.file.operations.value.iter().map(|(name, _)| plain(name, 1)).collect());
        };
        let entry = |(name, spec): (&'a At<String>, &'a At<Short<EntrySpec>>)| {
            check_label(name.text())?;
            let entry = match &spec.value {
                Short::Full(EntrySpec { operation, weight, params }) => {
                    let operation = operation.as_ref().unwrap_or(name);
                    Entry { name, operation, weight: weight.unwrap_or(1), params: Some(params) }
                }
                Short::Value(weight) => {
                    let weight = self.scope.source().parsed(spec.span.holding(weight));
                    plain(name, weight.map_err(|_| spec.error("a weight is a whole number, such as 95"))?)
                }
            };
            let (operations, wanted) = (&self.file.operations.value, entry.operation);
            match operations.get(&wanted.value) {
                Some(_) => Ok(entry),
                None => Err(wanted.error(unknown("operation", &wanted.value, operations.keys()))),
            }
        };
        let mut entries: Vec<_> = mix.value.iter().map(entry).collect::<Result<_, _>>()?;
        entries.retain(|entry| entry.weight > 0);
        Ok(entries)
    }

    fn variant(
        &self,
        name: At<&str>,
        spec: &ScenarioSpec,
        entries: &[Entry],
        choice: &Choice,
    ) -> Result<Variant, YamlError> {
        let mut entries: Vec<_> = entries.iter().collect();
        let mut labels = Vec::new();
        for &(key, node) in choice {
            let value = self.scope.source().scalar(node.as_ref())?.value;
            if key == "operation" {
                let unknown = unknown("entry of the mix", &value, entries.iter().map(|entry| &entry.name.value));
                entries = vec![entries.iter().find(|entry| entry.name.value == value).ok_or(node.error(unknown))?];
            }
            labels.push(format!("{key}={value}"));
        }
        let mix = Mix::new(entries.iter().map(|entry| entry.weight).collect()).ok_or_else(|| {
            let span = spec.mix.as_ref().map_or(name.span, |mix| mix.span);
            span.error(format!("the weights of a mix must add up to between 1 and {}", Mix::MAX_TOTAL))
        })?;
        let name = match &spec.stage_name {
            Some(name) if spec.sweep.is_empty() => return Err(name.error("this names the stages of a `sweep`")),
            Some(name) => self.scope_of(entries[0], &spec.params, choice)?.constant(name.text())?,
            None => labels.join(","),
        };
        let operations = entries.iter().map(|entry| self.operation(entry, &spec.params, choice));
        let idle = spec.idle.is_some_and(|idle| idle.value);
        Ok(Variant { name, workload: Workload { operations: operations.collect::<Result<_, _>>()?, mix, idle } })
    }

    fn spec_of(&self, entry: &Entry) -> Result<&'a OperationSpec, YamlError> {
        self.file.operations.value.get(&entry.operation.value).ok_or(entry.name.error("unknown operation"))
    }

    fn scope_of(&self, entry: &Entry, params: &Map<At<Node>>, choice: &Choice) -> Result<Scope<'a>, YamlError> {
        let (mut scope, own) = (self.scope.clone(), &self.spec_of(entry)?.params);
        [own, params].into_iter().chain(entry.params).try_for_each(|params| scope.add_params(params))?;
        choice.iter().try_for_each(|(name, value)| scope.add_param(name, value))?;
        Ok(scope)
    }

    fn operation(&self, entry: &Entry, params: &Map<At<Node>>, choice: &Choice) -> Result<Operation, YamlError> {
        let spec = self.spec_of(entry)?;
        self.steps.update(|steps| steps + spec.step_count());
        if self.steps.get() > STEP_LIMIT {
            return Err(entry.name.error(format!("scenarios and sweeps expand past the limit of {STEP_LIMIT} steps")));
        }
        let scope = self.scope_of(entry, params, choice)?;
        Ok(Operation { params: self.file.report.params(&scope)?, ..spec.compile(entry.name.text(), scope)? })
    }

    /// An operation that no scenario runs is still checked.
    pub fn check_unused(&self) -> Result<(), YamlError> {
        let mut unused = self.file.operations.value.iter().filter(|(name, _)| !self.used.contains(name.value.as_str()));
        unused.try_for_each(|(name, _)| {
            let entry = Entry { name, operation: name, weight: 1, params: None };
            self.operation(&entry, &Map::default(), &Choice::new()).map(drop)
        })
    }

    fn rules(&self, spec: &ScenarioSpec, entries: &[Entry]) -> Result<Rules, YamlError> {
        let slo_of = |specs: &[&Option<SloSpec>]| {
            let mut slo = Slo::default();
            specs.iter().copied().flatten().try_for_each(|spec| spec.apply(&mut slo)).map(|()| slo)
        };
        let mut rules = Rules::default().with_slo(&slo_of(&[&self.file.slo, &spec.slo])?);
        for entry in entries {
            let (name, operation) = (&entry.name.value, self.spec_of(entry)?);
            if operation.slo.is_some() {
                rules.operations.insert(name.clone(), slo_of(&[&operation.slo])?);
            }
            for (step, slo) in operation.step_slos().filter(|(_, slo)| slo.is_some()) {
                rules.steps.entry(name.clone()).or_default().insert(step, slo_of(&[slo])?);
            }
        }
        if rules.operations.values().filter(|slo| slo.limits_latency()).count() == entries.len() {
            rules.relative_latency = None;
        }
        let observed = || self.file.observe.metric_names();
        for name in self.file.rules.metric_names().chain(spec.rules.metric_names()) {
            if !observed().any(|known| known == name.value) {
                return Err(name.error(unknown("metric of `observe.metrics`", &name.value, observed())));
            }
        }
        self.file.rules.apply(&mut rules)?;
        spec.rules.apply(&mut rules)?;
        Ok(rules)
    }
}

impl ScenarioSpec {
    /// Every combination, with the last key changing fastest. Without a sweep there is one, which sets nothing.
    fn choices(&self) -> Result<Vec<Choice<'_>>, YamlError> {
        let mut choices = vec![Choice::new()];
        for (key, values) in self.sweep.iter() {
            if !(1..=VARIANT_LIMIT).contains(&(choices.len() * values.len())) {
                return Err(key.error(format!("a sweep has between 1 and {VARIANT_LIMIT} combinations")));
            }
            let pairs = || values.iter().map(|value| (key.value.as_str(), value));
            choices = choices.iter().flat_map(|choice| pairs().map(|pair| [choice, &[pair][..]].concat())).collect();
        }
        Ok(choices)
    }

    /// The parameters that the scenario sets, anywhere in it.
    pub fn params(&self) -> impl Iterator<Item = &At<String>> {
        let entries = self.mix.iter().flat_map(|mix| mix.value.iter()).filter_map(|(_, entry)| match &entry.value {
            Short::Full(entry) => Some(&entry.params),
            Short::Value(_) => None,
        });
        let swept = self.sweep.iter().map(|(key, _)| key).filter(|key| key.value != "operation");
        entries.chain([&self.params]).flat_map(Map::iter).map(|(key, _)| key).chain(swept)
    }
}
