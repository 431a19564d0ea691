//! A scenario: a workload, and how it is paced and judged.

use std::{collections::BTreeMap, time::Duration};

use loadline_core::{
    fault::Fault,
    objective::{Metric, Slo, UnknownMetric},
    record::{Pauses, Profile, Unit},
    rules::Rules,
};
use loadline_load::{Operation, Step, Workload};
use url::Url;

use crate::Pacing;

#[derive(Debug, Clone)]
pub struct Scenario {
    pub name: String,
    /// In a sweep, the whole mix with the first values, for a warm-up.
    pub workload: Workload,
    /// A sweep's stages, in order.
    pub variants: Vec<Variant>,
    /// Each with its time since the start of the measured stage.
    pub faults: Vec<(Duration, Fault)>,
    pub rules: Rules,
    /// Whether the result may be used to size a deployment.
    pub sizing: bool,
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
    pub workload: Workload,
}

impl Scenario {
    /// A sizing scenario of one operation, under the default rules.
    pub fn single(name: impl Into<String>, operation: Operation) -> Self {
        let (variants, faults, rules, pacing, profiles) = Default::default();
        Self {
            name: name.into(),
            workload: Workload::single(operation),
            variants,
            faults,
            rules,
            sizing: true,
            pacing,
            profiles,
        }
    }

    pub fn pacing_for(&self, profile: Profile) -> &Pacing {
        self.profiles.get(profile.name()).unwrap_or(&self.pacing)
    }

    /// This scenario with another workload and no sweep, less the objectives of operations that it no longer runs.
    fn with_workload(&self, workload: Workload) -> Self {
        let mut rules = self.rules.clone();
        let is_run = |name: &String| workload.operations.iter().any(|operation| operation.name == *name);
        rules.operations.retain(|name, _| is_run(name));
        rules.steps.retain(|name, _| is_run(name));
        Self { workload, rules, variants: Vec::new(), ..self.clone() }
    }

    /// The scenarios to run under `profile`. A search has stages of its own, so each variant gets a search.
    pub fn runs(&self, profile: Option<Profile>) -> Vec<Self> {
        if profile != Some(Profile::Discover) || self.variants.is_empty() {
            return vec![self.clone()];
        }
        let alone = |Variant { name, workload }: &Variant| Self {
            name: format!("{},{name}", self.name),
            ..self.with_workload(workload.clone())
        };
        self.variants.iter().map(alone).collect()
    }

    /// The most time that one run of an operation spends thinking or listening. Load takes this long to build up.
    pub fn longest_think(&self) -> Duration {
        self.all_operations().map(|operation| operation.pauses().1).max().unwrap_or_default()
    }

    pub fn pauses(&self) -> Pauses {
        let mean_seconds = self.workload.mean_of(|operation| operation.pauses().0.as_secs_f64());
        Pauses { mean_seconds, longest_seconds: self.longest_think().as_secs_f64() }
    }

    /// What its rates count. A mix of single actions of several kinds is of requests.
    pub fn unit(&self) -> Unit {
        let mut units = self.steps().map(|step| step.action.unit());
        match units.next() {
            _ if self.workload.idle => Unit::Sessions,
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
        let is_kept = |operation: &Operation| operation.skip.as_ref().is_none_or(|skip| skip.reason != reason);
        let mut names: Vec<_> = self.all_operations().filter(|it| !is_kept(it)).map(|it| it.name.clone()).collect();
        names.sort();
        names.dedup();
        let rest = |it: &Variant| Some(Variant { name: it.name.clone(), workload: it.workload.keeping(is_kept)? });
        let variants = self.variants.iter().filter_map(rest).collect();
        Some((Self { variants, sizing: false, ..self.with_workload(self.workload.keeping(is_kept)?) }, names))
    }

    /// Its own, and then each variant's.
    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        [&self.workload].into_iter().chain(self.variants.iter().map(|variant| &variant.workload))
    }

    pub fn all_operations(&self) -> impl Iterator<Item = &Operation> {
        self.workloads().flat_map(|workload| &workload.operations)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.workloads().flat_map(Workload::steps)
    }

    pub fn urls(&self) -> Vec<Url> {
        Workload::origins(self.workloads())
    }
}
