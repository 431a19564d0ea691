//! Operations and their steps, as a plan file writes them.

use std::sync::Arc;

use loadline_config::{
    check::{Capture, CaptureSpec, CheckSpec},
    http::RequestTemplate,
    template::Scope,
    yaml::{At, Map, Node, Short, Span, Text, YamlError, unknown},
};
use loadline_core::{
    failure::Class,
    units::{parse_duration, parse_positive_duration},
};
use loadline_load::{
    Action, Operation, Skip, Step, Think,
    protocol::{self, FromSpec, sse::UntilSpec},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{check_label, rules::SloSpec};

/// Declares a struct with a step's keys and its own. Serde's `flatten` would lose positions and unknown keys.
macro_rules! with_step_keys {
    ($($declaration:tt)*) => {
        with_keys_of_protocols! {
            [
                http: RequestTemplate,
                /// A request, as for `http`, that is answered by server-sent events. Checks read them as a JSON array.
                sse: protocol::sse::SseStream,
                mcp: protocol::mcp::McpCall,
            ]
            $($declaration)*
        }
    };
}

macro_rules! with_keys_of_protocols {
    (
        [$($(#[$key_doc:meta])* $key:ident: $action:ty,)*]
        $(#[$doc:meta])* $visibility:vis struct $name:ident { $($own:tt)* }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, default)]
        $visibility struct $name {
            $($(#[$key_doc])* $key: Option<At<<$action as FromSpec>::Spec>>,)*
            until: Option<At<UntilSpec>>,
            /// How long a request may take, in place of the plan's `timeout`.
            timeout: Option<Text>,
            check: Option<CheckSpec>,
            /// Values to take from the response, by the names that later steps use.
            capture: Map<At<Short<CaptureSpec>>>,
            $($own)*
        }

        impl $name {
            fn actions(&self, scope: &Scope) -> Result<Vec<Action>, YamlError> {
                let given = [$(self.$key.as_ref().map(|spec| <$action>::from_spec(spec, scope).map(Action::from))),*];
                let mut actions: Vec<_> = given.into_iter().flatten().collect::<Result<_, _>>()?;
                match (&self.until, &mut actions[..]) {
                    (None, _) | (_, [_, _, ..]) => {}
                    (Some(until), [Action::Sse(stream)]) => stream.until = until.value.compile(scope)?,
                    (Some(until), _) => return Err(until.error("`until` ends the stream of an `sse` step")),
                }
                Ok(actions)
            }

            fn step(&self, name: String, span: Span, scope: &mut Scope) -> Result<Step, YamlError> {
                let [action] = self.actions(scope)?.try_into().map_err(|_| span.error(one_action()))?;
                let check = self.check.as_ref().map(|check| check.compile(scope)).transpose()?.unwrap_or_default();
                let captures = self.capture.iter().map(|(name, spec)| Capture::compile(name.text(), spec, scope));
                let captures = captures.collect::<Result<_, _>>()?;
                let timeout = scope.setting(&self.timeout, parse_positive_duration)?;
                let step = Step { name, action, check, captures, timeout, think: None };
                step.action.check_step(&step).map_err(|why| span.error(why))?;
                Ok(step)
            }
        }
    };
}

fn one_action() -> String {
    let (last, others) = Action::KEYS.split_last().expect("there is a protocol");
    format!("give exactly one action here: `{}` or `{last}`", others.join("`, `"))
}

with_step_keys! {
    /// One request of a flow.
    struct StepSpec {
        /// Its name in reports. By default `step-1`, `step-2` and so on.
        name: Option<At<String>>,
        /// A pause before the next step, such as 1s or 500ms..2s. It is left out of latency.
        think: Option<At<String>>,
        /// Objectives for this step alone.
        slo: Option<SloSpec>,
    }
}

fn step_name(step: &At<StepSpec>, number: usize) -> At<String> {
    step.value.name.clone().unwrap_or_else(|| step.span.holding(format!("step-{number}")))
}

with_step_keys! {
    /// What one slot of load does: a single action, or `steps`.
    pub struct OperationSpec {
        /// A flow: steps that run in order, and stop at the first failure.
        steps: Vec<At<StepSpec>>,
        /// Defaults for this operation's `params.NAME`.
        pub params: Map<At<Node>>,
        /// Values worked out once for each run, and shared by its steps.
        vars: Map<At<Node>>,
        /// Whether a run keeps the cookies that it is given. By default a flow does.
        cookies: Option<bool>,
        /// A class of failure, or a list of them, that counts as failed but breaks no rule.
        expect_failure: Option<At<Node>>,
        /// Count a run that does not fail as the failure `unexpected_success`.
        must_fail: Option<At<bool>>,
        /// Objectives for this operation alone.
        pub slo: Option<SloSpec>,
        skip: Option<SkipSpec>,
    }
}

/// Leaves the operation out when a managed stack cannot serve it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SkipSpec {
    /// An operation that is run once before the load. If it succeeds, this one is skipped.
    #[serde(rename = "if")]
    condition: Box<At<OperationSpec>>,
    /// What the report says.
    reason: String,
    /// `false` turns the skip off, so that it can depend on a parameter.
    enabled: Option<Text>,
}

impl SkipSpec {
    fn compile(&self, scope: &Scope) -> Result<Option<Arc<Skip>>, YamlError> {
        let condition = self.condition.value.compile(self.condition.span.holding("skip"), scope.clone())?;
        let enabled = scope.setting(&self.enabled, str::parse)?.unwrap_or(true);
        Ok(enabled.then(|| Arc::new(Skip { condition, reason: self.reason.clone() })))
    }
}

impl OperationSpec {
    pub fn step_count(&self) -> usize {
        self.steps.len().max(1)
    }

    /// Each step's name and objectives.
    pub fn step_slos(&self) -> impl Iterator<Item = (String, &Option<SloSpec>)> {
        (1..).zip(&self.steps).map(|(number, step)| (step_name(step, number).value, &step.value.slo))
    }

    pub fn compile(&self, name: At<&str>, mut scope: Scope) -> Result<Operation, YamlError> {
        let skip = self.skip.as_ref().map(|skip| skip.compile(&scope)).transpose()?.flatten();
        // All are compiled before any is declared: were one to use another, their size could multiply.
        let vars: Vec<_> = self.vars.iter().map(|(_, node)| scope.json(node.as_ref())).collect::<Result<_, _>>()?;
        let mut variables = Vec::new();
        for (name, _) in self.vars.iter() {
            scope.check_name(name.text())?;
            variables.push(scope.declare(&name.value));
        }
        let steps = if self.steps.is_empty() {
            vec![self.step(name.value.into(), name.span, &mut scope)?]
        } else if self.check.is_some() || !self.capture.is_empty() || !self.actions(&scope)?.is_empty() {
            return Err(name.error("this operation has `steps`, so its actions, checks and captures belong in them"));
        } else {
            self.flow(&mut scope)?
        };
        let classes = self.expect_failure.iter().flat_map(At::items);
        let expected_failures: Vec<_> =
            classes.map(|class| failure_class(class, &steps, &scope)).collect::<Result<_, _>>()?;
        let must_fail = self.must_fail.filter(|must| must.value);
        if let Some(must) = must_fail.filter(|_| expected_failures.is_empty()) {
            return Err(must.error("say how it must fail, with `expect_failure`"));
        }
        Ok(Operation {
            name: name.value.into(),
            cookies: self.cookies.unwrap_or(steps.len() > 1),
            steps,
            skip,
            expected_failures,
            must_fail: must_fail.is_some(),
            params: Default::default(),
            vars: variables.into_iter().zip(vars).collect(),
            cursor: Some(Default::default()),
            tables: scope.tables(),
        })
    }

    fn flow(&self, scope: &mut Scope) -> Result<Vec<Step>, YamlError> {
        let mut steps: Vec<Step> = Vec::new();
        for (number, step @ At { value: spec, span }) in (1..).zip(&self.steps) {
            let name = step_name(step, number);
            if spec.slo.is_some() && self.steps.len() == 1 {
                return Err(span.error("this is the operation's only step, so give its `slo` to the operation"));
            }
            check_label(name.text())?;
            if steps.iter().any(|step| step.name == name.value) {
                return Err(name.error("another step has this name, and reports would merge the two"));
            }
            let think = match &spec.think {
                Some(think) if number == self.steps.len() => {
                    return Err(think.error("nothing follows this pause; the rate alone decides when runs begin"));
                }
                think => think.as_ref().map(|think| parse_think(think, scope)).transpose()?,
            };
            let step = spec.step(name.value, *span, scope)?;
            let timeout = step.timeout.or(scope.setting(&self.timeout, parse_positive_duration)?);
            steps.push(Step { think, timeout, ..step });
        }
        Ok(steps)
    }
}

fn parse_think(think: &At<String>, scope: &Scope) -> Result<Think, YamlError> {
    let text = scope.constant(think.text())?;
    let (shortest, longest) = text.split_once("..").unwrap_or((&text, &text));
    let [shortest, longest] = [shortest, longest].map(|text| think.span.holding(text).parse_with(parse_duration));
    Some(Think { shortest: shortest?, longest: longest? })
        .filter(|think| think.shortest <= think.longest)
        .ok_or_else(|| think.error("write the shorter time first, as in 500ms..2s"))
}

fn failure_class(node: &At<Node>, steps: &[Step], scope: &Scope) -> Result<Class, YamlError> {
    let name = scope.constant(scope.source().scalar(node.as_ref())?.text())?;
    let (class, status) = (Class::named(&name), name.strip_prefix("http_").unwrap_or(&name).parse::<u16>());
    let built_in = || protocol::classes().map(|(class, _)| class).filter(|class| class.can_be_expected());
    match status {
        Ok(status @ 100..=599) => Ok(Class::of_status(status)),
        _ if steps.iter().any(|step| step.check.names_class(&class)) || built_in().any(|known| *known == class) => {
            Ok(class)
        }
        _ => Err(node.error(unknown(
            "class of failure",
            &name,
            ["http_503"].into_iter().chain(built_in().map(Class::as_str)),
        ))),
    }
}
