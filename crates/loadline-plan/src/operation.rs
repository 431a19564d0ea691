//! An operation: the steps that one slot runs.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use loadline_core::{record::Unit, tally::Timing};
use url::Url;

use crate::{
    check::{Capture, Check, Mismatch, Reply},
    http::{OAuth, RequestTemplate},
    mcp::McpCall,
    sse::{SseStream, Until},
    template::{RenderError, Template, Value, Values, Variable},
};

#[derive(Debug, Clone)]
pub struct Operation {
    pub name: String,
    /// At least one. With more, the operation is a flow, which ends at its first failure.
    pub steps: Vec<Step>,
    /// Whether a run keeps the cookies that it is given. Each run starts with none.
    pub cookies: bool,
    /// The classes of failure that break no rule.
    pub expected_failures: Vec<String>,
    /// A run that succeeds counts as a failure.
    pub must_fail: bool,
    /// The parameters that its plan has reports record.
    pub params: BTreeMap<String, String>,
    pub skip: Option<Arc<Skip>>,
    /// Rendered once for each run, as JSON.
    pub(crate) vars: Vec<(Variable, Template)>,
    /// Runs begun so far. Clones share it, so rows are taken in order across threads and stages.
    /// Absent where no template could read it, which spares threads a shared write.
    pub(crate) cursor: Option<Arc<AtomicU64>>,
}

/// An operation is left out of a run on a managed stack if `condition` succeeds there.
#[derive(Debug, Clone)]
pub struct Skip {
    pub condition: Operation,
    pub reason: String,
}

#[derive(Debug, Clone)]
pub struct Step {
    pub name: String,
    pub action: Action,
    pub check: Check,
    pub captures: Vec<Capture>,
    /// In place of the plan's.
    pub timeout: Option<Duration>,
    /// A pause before the next step, which is left out of latency.
    pub think: Option<Think>,
}

#[derive(Debug, Clone)]
pub enum Action {
    Http(RequestTemplate),
    Sse(SseStream),
    Mcp(McpCall),
}

impl Action {
    /// Absent for an MCP server that is a command.
    fn request(&self) -> Option<&RequestTemplate> {
        match self {
            Self::Http(request) | Self::Sse(SseStream { request, .. }) => Some(request),
            Self::Mcp(call) => call.server.request(),
        }
    }

    /// A URL at the origin that the action goes to, if that is known before the run.
    pub fn known_url(&self) -> Option<&Url> {
        self.request()?.known_url()
    }

    /// How long a stream is kept open by our own choice.
    pub fn listening_time(&self) -> Option<Duration> {
        match self {
            Self::Sse(stream) => stream.until.duration,
            Self::Http(_) | Self::Mcp(_) => None,
        }
    }

    pub fn unit(&self) -> Unit {
        match self {
            Self::Http(_) => Unit::Requests,
            Self::Sse(_) => Unit::Streams,
            Self::Mcp(_) => Unit::Calls,
        }
    }

    /// What it records beside latency, for objectives to be set on.
    pub fn timings(&self) -> Vec<Timing> {
        let mut timings = vec![Timing::Wire];
        if self.request().is_some() {
            timings.extend([Timing::FirstByte, Timing::Connect]);
            timings.extend(self.known_url().is_none_or(|url| url.scheme() == "https").then_some(Timing::Tls));
        }
        if let Self::Sse(_) = self {
            timings.extend([Timing::FirstEvent, Timing::EventGap]);
        }
        timings
    }

    /// The grant whose token the action carries.
    pub fn oauth(&self) -> Option<&Arc<OAuth>> {
        self.request()?.oauth.as_ref()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Think {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Think {
    pub fn draw(self, values: &mut Values) -> Duration {
        self.shortest + (self.longest - self.shortest).mul_f64(values.random().f64())
    }
}

impl Operation {
    /// An operation of one step, with the same name, that is the same in every run.
    pub fn single(name: impl Into<String>, action: Action, check: Check) -> Self {
        let name = name.into();
        let steps = vec![Step { name: name.clone(), action, check, captures: Vec::new(), timeout: None, think: None }];
        Self {
            name,
            steps,
            cookies: false,
            expected_failures: Vec::new(),
            must_fail: false,
            params: BTreeMap::new(),
            skip: None,
            vars: Vec::new(),
            cursor: None,
        }
    }

    /// Takes the next row of each data file, and the next number of the sequence.
    pub fn begin(&self, seed: u64) -> Result<Values, RenderError> {
        self.begin_with(seed, |_| {})
    }

    /// `give` sets the variables that were declared outside the operation.
    pub(crate) fn begin_with(&self, seed: u64, give: impl FnOnce(&mut Values)) -> Result<Values, RenderError> {
        self.values(self.cursor.as_ref().map_or(0, |cursor| cursor.fetch_add(1, Ordering::Relaxed)), seed, give)
    }

    /// The values of run `number`, for generators, which have no cursor in common.
    pub fn begin_at(&self, number: u64, seed: u64) -> Result<Values, RenderError> {
        self.values(number, seed, |_| {})
    }

    fn values(&self, number: u64, seed: u64, give: impl FnOnce(&mut Values)) -> Result<Values, RenderError> {
        // Two operations should not draw the same random values.
        let seed = self.name.bytes().fold(seed, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
        let mut values = Values::new(number, seed);
        give(&mut values);
        for (variable, template) in &self.vars {
            let json = template.render(&mut values)?;
            values.set(*variable, Value::from_json(serde_json::from_slice(&json).map_err(|_| RenderError::NotJson)?));
        }
        Ok(values)
    }

    /// The values of the first run, without using it up.
    pub fn rehearse(&self) -> Result<Values, RenderError> {
        self.begin_at(0, 0)
    }

    /// Whether its last step opens something that can be held.
    pub(crate) fn check_can_idle(&self) -> Result<(), &'static str> {
        let Some(last) = self.steps.last() else { return Ok(()) };
        match &last.action {
            Action::Http(_) => Err("an idle operation ends with an `sse` or `mcp` step, which is held open"),
            Action::Mcp(call) if call.server.request().is_none() => {
                Err("a stdio server has one session, so there are no idle ones to count")
            }
            Action::Mcp(call) if call.tool.is_some() => Err("an idle session calls no tool; remove `tool`"),
            Action::Sse(stream) if stream.until != Until::default() => {
                Err("an idle stream is held to the end of its stage; remove `until`")
            }
            _ if last.needs_body() => Err("an idle session has no body to check; remove the check"),
            _ => Ok(()),
        }
    }

    /// The mean and the most time that one run spends thinking, or listening for a set time.
    pub fn pauses(&self) -> (Duration, Duration) {
        let thinks = || self.steps.iter().filter_map(|step| step.think);
        let listening: Duration = self.steps.iter().filter_map(|step| step.action.listening_time()).sum();
        let mean: Duration = thinks().map(|think| (think.shortest + think.longest) / 2).sum();
        (listening + mean, listening + thinks().map(|think| think.longest).sum::<Duration>())
    }

    pub fn expects_failure(&self, class: &str) -> bool {
        self.expected_failures.iter().any(|expected| expected == class)
    }
}

impl Step {
    pub fn needs_headers(&self) -> bool {
        self.check.needs_headers() || self.captures.iter().any(Capture::needs_headers)
    }

    pub fn needs_body(&self) -> bool {
        self.check.needs_body() || self.captures.iter().any(Capture::needs_body)
    }

    /// Runs the checks, other than of the status, and then the captures.
    pub fn examine(&self, reply: Reply, values: &mut Values) -> Result<(), Mismatch<'_>> {
        self.check.verify(reply, values)?;
        self.captures.iter().try_for_each(|capture| capture.take(reply, values))
    }
}
