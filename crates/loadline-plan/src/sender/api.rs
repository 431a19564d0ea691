//! The operations that an audit may ask of one instance, and the values that it gives each.

use loadline_config::{
    template::{RenderError, Scope, Value, Values, Variable},
    yaml::{At, YamlError},
};
use loadline_load::Operation;
use url::Url;

use super::SenderSpec;
use crate::file::operation::OperationSpec;

/// Given to every operation on a job, with whatever `setup` captured.
const JOB: [&str; 6] = ["run_id", "scenario", "job_name", "callback_url", "secret", "reply_timeout_seconds"];

/// Values by the names that templates use.
pub type Given<'a> = &'a [(&'a str, Value<'a>)];

#[derive(Debug, Clone)]
pub struct Api {
    pub health: Option<SenderOperation>,
    pub setup: Option<SenderOperation>,
    pub trigger: SenderOperation,
    pub status: Option<SenderOperation>,
    pub list: Option<SenderOperation>,
    pub teardown: Option<SenderOperation>,
    pub control: Vec<SenderOperation>,
    pub recurring_setup: Option<SenderOperation>,
    pub recurring_stop: Option<SenderOperation>,
    pub metrics: Option<SenderOperation>,
}

#[derive(Debug, Clone)]
pub struct SenderOperation {
    pub operation: Operation,
    /// The given names that it uses.
    variables: Vec<(String, Variable)>,
}

impl Api {
    pub(super) fn compile(spec: &SenderSpec, scope: &Scope) -> Result<Self, YamlError> {
        let compile = |name: &str, spec: Option<&At<OperationSpec>>, given: &[&str]| {
            spec.map(|spec| SenderOperation::compile(name, spec, given, scope)).transpose()
        };
        let setup = compile("setup", spec.setup.as_ref(), &JOB)?;
        let captured: Vec<_> = setup.iter().flat_map(SenderOperation::captured).map(str::to_owned).collect();
        let job: Vec<_> = JOB.into_iter().chain(captured.iter().map(String::as_str)).collect();
        let and = |more: &[&'static str]| [&job[..], more].concat();
        let (status, recurring) = (spec.status.as_ref().map(|status| &status.value), spec.recurring.as_ref());
        let control = spec.control.iter().map(|(name, spec)| SenderOperation::compile(&name.value, spec, &job, scope));
        Ok(Self {
            health: compile("health", spec.health.as_ref(), &[])?,
            trigger: SenderOperation::compile("trigger", &spec.trigger, &and(&["correlation_id", "sample"]), scope)?,
            status: compile("status", status.and_then(|status| status.one.as_ref()), &and(&["execution_id"]))?,
            list: compile("list", status.and_then(|status| status.list.as_ref()), &and(&["limit", "offset"]))?,
            teardown: compile("teardown", spec.teardown.as_ref(), &job)?,
            control: control.collect::<Result<_, _>>()?,
            recurring_setup: compile("setup", recurring.map(|recurring| &recurring.setup), &JOB)?,
            recurring_stop: compile("stop", recurring.map(|recurring| &recurring.stop), &job)?,
            metrics: compile("metrics", spec.metrics.as_ref().map(|metrics| &metrics.scrape), &[])?,
            setup,
        })
    }

    /// A URL at every origin that is known before the run.
    pub fn urls(&self) -> impl Iterator<Item = &Url> {
        let Self { health, setup, trigger, status, list, teardown, control, recurring_setup, recurring_stop, metrics } =
            self;
        let optional = [health, setup, status, list, teardown, recurring_setup, recurring_stop, metrics];
        let operations = std::iter::once(trigger).chain(optional.into_iter().flatten()).chain(control);
        operations.flat_map(|each| &each.operation.steps).filter_map(|step| step.action.known_url())
    }
}

impl SenderOperation {
    fn compile(name: &str, spec: &At<OperationSpec>, given: &[&str], scope: &Scope) -> Result<Self, YamlError> {
        let compile = |names: &[&str]| {
            let mut scope = scope.clone();
            scope.add_params(&spec.value.params)?;
            let variables = names.iter().map(|name| ((*name).to_owned(), scope.declare(name))).collect();
            Ok(Self { operation: spec.value.compile(spec.span.holding(name), scope)?, variables })
        };
        let mut whole: Self = compile(given)?;
        // It uses a name if it does not compile without it.
        let without = |name: &str| given.iter().copied().filter(|other| *other != name).collect::<Vec<_>>();
        whole.variables.retain(|(name, _)| compile(&without(name)).is_err());
        Ok(whole)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.variables.iter().any(|(used, _)| used == name)
    }

    pub fn captures(&self, name: &str) -> bool {
        self.captured().any(|captured| captured == name)
    }

    fn captured(&self) -> impl Iterator<Item = &str> {
        self.operation.steps.iter().flat_map(|step| &step.captures).map(|capture| capture.name.as_str())
    }

    /// Of two values with one name, the later holds.
    pub fn begin(&self, seed: u64, job: &[(String, Value)], more: Given) -> Result<Values, RenderError> {
        let job = job.iter().map(|(name, value)| (name.as_str(), value));
        let given = job.chain(more.iter().map(|(name, value)| (*name, value)));
        self.operation.begin_with(seed, |values| {
            for (name, value) in given {
                if let Some((_, variable)) = self.variables.iter().find(|(used, _)| used == name) {
                    values.set(*variable, value.borrowed());
                }
            }
        })
    }
}
