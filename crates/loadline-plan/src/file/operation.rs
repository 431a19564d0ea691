//! Operations and their steps, as a plan file writes them.

use std::sync::Arc;

use loadline_core::units::{parse_duration, parse_positive_duration};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{check_label, rules::SloSpec};
use crate::{
    Action, Operation, Skip, Step, Think,
    check::{Capture, CaptureSpec, CheckSpec},
    http::{HttpSpec, RequestTemplate},
    mcp::McpSpec,
    sse::{SseStream, UntilSpec},
    template::Scope,
    yaml::{At, Fault, Map, Node, Short, Span, Text, unknown},
};

/// Declares a struct with a step's keys and its own. Serde's `flatten` would lose positions and unknown keys.
macro_rules! with_step_keys {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, default)]
        $visibility struct $name {
            http: Option<At<Short<HttpSpec>>>,
            /// A request, as for `http`, that is answered by server-sent events. Checks read them as a JSON array.
            sse: Option<At<Short<HttpSpec>>>,
            until: Option<At<UntilSpec>>,
            mcp: Option<At<McpSpec>>,
            /// How long a request may take, in place of the plan's `timeout`.
            timeout: Option<Text>,
            check: Option<CheckSpec>,
            /// Values to take from the response, by the names that later steps use.
            capture: Map<At<Short<CaptureSpec>>>,
            $($own)*
        }

        impl $name {
            fn actions(&self, scope: &Scope) -> Result<Vec<Action>, Fault> {
                let http = self.http.as_ref().map(|http| RequestTemplate::compile(http, scope).map(Action::Http));
                let until = match &self.until {
                    Some(until) if self.sse.is_none() => return Err(until.fault("`until` ends the stream of an `sse` step")),
                    until => until.as_ref().map(|until| until.value.compile(scope)).transpose()?.unwrap_or_default(),
                };
                let sse = self.sse.as_ref().map(|sse| RequestTemplate::compile(sse, scope));
                let sse = sse.map(|request| Ok(Action::Sse(SseStream::new(request?, until))));
                let mcp = self.mcp.as_ref().map(|mcp| mcp.value.compile(mcp.span, scope).map(Action::Mcp));
                [http, sse, mcp].into_iter().flatten().collect()
            }

            fn step(&self, name: String, span: Span, scope: &mut Scope) -> Result<Step, Fault> {
                let [action] = self.actions(scope)?.try_into().map_err(|_| span.fault(ONE_ACTION))?;
                let check = self.check.as_ref().map(|check| check.compile(scope)).transpose()?.unwrap_or_default();
                let captures = self.capture.iter().map(|(name, spec)| Capture::compile(name.text(), spec, scope));
                let captures = captures.collect::<Result<_, _>>()?;
                let timeout = scope.setting(&self.timeout, parse_positive_duration)?;
                let step = Step { name, action, check, captures, timeout, think: None };
                if matches!(step.action, Action::Mcp(_)) && (step.needs_headers() || step.check.expects_status()) {
                    return Err(span.fault("an MCP call has no status or headers; check its result with `json` or `body`"));
                }
                Ok(step)
            }
        }
    };
}

const ONE_ACTION: &str = "give exactly one action here: `http`, `sse` or `mcp`";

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

impl At<StepSpec> {
    fn name(&self, number: usize) -> At<String> {
        self.value.name.clone().unwrap_or_else(|| self.span.holding(format!("step-{number}")))
    }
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
    fn compile(&self, scope: &Scope) -> Result<Option<Arc<Skip>>, Fault> {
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
        (1..).zip(&self.steps).map(|(number, step)| (step.name(number).value, &step.value.slo))
    }

    pub fn compile(&self, name: At<&str>, mut scope: Scope) -> Result<Operation, Fault> {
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
            return Err(name.fault("this operation has `steps`, so its actions, checks and captures belong in them"));
        } else {
            self.flow(&mut scope)?
        };
        let classes = self.expect_failure.iter().flat_map(At::items);
        let expected_failures: Vec<_> =
            classes.map(|class| failure_class(class, &steps, &scope)).collect::<Result<_, _>>()?;
        let must_fail = self.must_fail.filter(|must| must.value);
        if let Some(must) = must_fail.filter(|_| expected_failures.is_empty()) {
            return Err(must.fault("say how it must fail, with `expect_failure`"));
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
        })
    }

    fn flow(&self, scope: &mut Scope) -> Result<Vec<Step>, Fault> {
        let mut steps: Vec<Step> = Vec::new();
        for (number, step @ At { value: spec, span }) in (1..).zip(&self.steps) {
            let name = step.name(number);
            if spec.slo.is_some() && self.steps.len() == 1 {
                return Err(span.fault("this is the operation's only step, so give its `slo` to the operation"));
            }
            check_label(name.text())?;
            if steps.iter().any(|step| step.name == name.value) {
                return Err(name.fault("another step has this name, and reports would merge the two"));
            }
            let think = match &spec.think {
                Some(think) if number == self.steps.len() => {
                    return Err(think.fault("nothing follows this pause; the rate alone decides when runs begin"));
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

fn parse_think(think: &At<String>, scope: &Scope) -> Result<Think, Fault> {
    let text = scope.constant(think.text())?;
    let (shortest, longest) = text.split_once("..").unwrap_or((&text, &text));
    let [shortest, longest] = [shortest, longest].map(|text| think.span.holding(text).parse_with(parse_duration));
    Some(Think { shortest: shortest?, longest: longest? })
        .filter(|think| think.shortest <= think.longest)
        .ok_or_else(|| think.fault("write the shorter time first, as in 500ms..2s"))
}

/// The failures that a target can cause, other than `http_STATUS`.
const FAILURE_CLASSES: &[&str] = &[
    "timeout",
    "connect",
    "connection_refused",
    "connection_closed",
    "stale_connection",
    "truncated_body",
    "stream_reset",
    "protocol",
    "tls",
    "dns",
    "decode",
    "response_too_large",
    "redirect",
    "too_many_redirects",
    "invalid_json",
    "check_header",
    "check_body",
    "check_json",
    "capture",
    "not_event_stream",
    "event_too_large",
    "no_events",
    "stream_ended_early",
    "session_dropped",
    "tool_error",
    "jsonrpc_error",
    "input_required",
    "invalid_reply",
    "session_lost",
    "server_exited",
];

fn failure_class(node: &At<Node>, steps: &[Step], scope: &Scope) -> Result<String, Fault> {
    let class = scope.constant(scope.source().scalar(node.as_ref())?.text())?;
    let status = class.strip_prefix("http_").unwrap_or(&class).parse::<u16>();
    match status {
        Ok(status @ 100..=599) => Ok(format!("http_{status}")),
        _ if steps.iter().any(|step| step.check.names_class(&class)) => Ok(class),
        _ if FAILURE_CLASSES.contains(&class.as_str()) => Ok(class),
        _ => Err(node.fault(unknown("class of failure", &class, ["http_503"].iter().chain(FAILURE_CLASSES)))),
    }
}
