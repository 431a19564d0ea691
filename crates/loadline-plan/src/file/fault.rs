//! Faults that a scenario inflicts on its own stack while the load runs.

use std::time::Duration;

use loadline_core::{
    record::FaultKind,
    units::{parse_duration, parse_positive_duration},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    template::Scope,
    yaml::{At, Fault, Text, unknown},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlannedFault {
    pub kind: FaultKind,
    pub service: String,
    /// Since the start of the measured stage.
    pub at: Duration,
    /// How long until it is undone. `None` leaves the service down.
    pub lasts: Option<Duration>,
}

/// Give one of `kill`, `stop`, `pause` and `restart`, with the name of a service of the stack.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FaultSpec {
    /// SIGKILL.
    kill: Option<At<String>>,
    /// SIGTERM.
    stop: Option<At<String>>,
    /// Freeze it, with its connections left open.
    pause: Option<At<String>>,
    /// Stop it, and start it again at once.
    restart: Option<At<String>>,
    /// When, counted from the start of the measured load.
    at: Text,
    /// How long until it is started or resumed. By default it stays down.
    #[serde(rename = "for")]
    lasts: Option<Text>,
}

pub fn compile(spec: &At<FaultSpec>, services: &[&str], scope: &Scope) -> Result<PlannedFault, Fault> {
    let FaultSpec { kill, stop, pause, restart, at, lasts } = &spec.value;
    let kinds =
        [(FaultKind::Kill, kill), (FaultKind::Stop, stop), (FaultKind::Pause, pause), (FaultKind::Restart, restart)];
    let given: Vec<_> = kinds.into_iter().filter_map(|(kind, service)| Some((kind, service.as_ref()?))).collect();
    let [(kind, service)] = given[..] else {
        return Err(spec.fault("give one of `kill`, `stop`, `pause` and `restart`"));
    };
    if !services.contains(&service.value.as_str()) {
        return Err(service.fault(unknown("service of the stack", &service.value, services)));
    }
    Ok(PlannedFault {
        kind,
        service: service.value.clone(),
        at: at.span.holding(scope.constant(at.text())?).parse_with(parse_positive_duration)?,
        lasts: scope.setting(lasts, parse_duration)?.or((kind == FaultKind::Restart).then_some(Duration::ZERO)),
    })
}
