//! An operation: the steps that one slot runs.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use loadline_config::{
    check::{Capture, Check, Mismatch, Reply},
    data::Tables,
    template::{RenderError, Template, Value, Values, Variable},
};
use loadline_core::failure::Class;
use serde::{Deserialize, Serialize};

use crate::Action;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operation {
    pub name: String,
    /// At least one. With more, the operation is a flow, which ends at its first failure.
    pub steps: Vec<Step>,
    /// Whether a run keeps the cookies that it is given. Each run starts with none.
    pub cookies: bool,
    /// The classes of failure that break no rule.
    pub expected_failures: Vec<Class>,
    /// A run that succeeds counts as a failure.
    pub must_fail: bool,
    /// The parameters that its plan has reports record.
    pub params: BTreeMap<String, String>,
    /// Settled before the run.
    #[serde(skip)]
    pub skip: Option<Arc<Skip>>,
    /// Rendered once for each run, as JSON.
    pub vars: Vec<(Variable, Template)>,
    /// Runs begun so far. Clones share it, so rows are taken in order across threads and stages.
    /// Absent where no template could read it, which spares threads a shared write.
    pub cursor: Option<Arc<AtomicU64>>,
    /// See [`crate::Traffic::encode`].
    #[serde(skip)]
    pub tables: Option<Tables>,
}

/// An operation is left out of a run on a managed stack if `condition` succeeds there.
#[derive(Debug, Clone)]
pub struct Skip {
    pub condition: Operation,
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
            tables: None,
        }
    }

    /// Takes the next row of each data file, and the next number of the sequence.
    pub fn begin(&self, seed: u64) -> Result<Values, RenderError> {
        self.begin_with(seed, |_| {})
    }

    /// `give` sets the variables that were declared outside the operation.
    pub fn begin_with(&self, seed: u64, give: impl FnOnce(&mut Values)) -> Result<Values, RenderError> {
        self.values(self.cursor.as_ref().map_or(0, |cursor| cursor.fetch_add(1, Ordering::Relaxed)), seed, give)
    }

    /// The values of run `number`, for generators, which have no cursor in common.
    pub fn begin_at(&self, number: u64, seed: u64) -> Result<Values, RenderError> {
        self.values(number, seed, |_| {})
    }

    fn values(&self, number: u64, seed: u64, give: impl FnOnce(&mut Values)) -> Result<Values, RenderError> {
        // Two operations should not draw the same random values.
        let seed = self.name.bytes().fold(seed, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
        let mut values = Values::new(number, seed).with_tables(self.tables.clone());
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
    pub fn check_can_idle(&self) -> Result<(), &'static str> {
        let Some(last) = self.steps.last() else { return Ok(()) };
        last.action.check_can_idle()?;
        if last.needs_body() { Err("an idle session has no body to check; remove the check") } else { Ok(()) }
    }

    /// The mean and the most time that one run spends thinking, or listening for a set time.
    pub fn pauses(&self) -> (Duration, Duration) {
        let thinks = || self.steps.iter().filter_map(|step| step.think);
        let listening: Duration = self.steps.iter().filter_map(|step| step.action.listening_time()).sum();
        let mean: Duration = thinks().map(|think| (think.shortest + think.longest) / 2).sum();
        (listening + mean, listening + thinks().map(|think| think.longest).sum::<Duration>())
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
