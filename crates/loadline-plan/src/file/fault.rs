//! Faults that a scenario inflicts on its own stack while the load runs.

use std::time::Duration;

use loadline_config::{
    template::Scope,
    yaml::{At, Text, YamlError, unknown},
};
use loadline_core::{
    fault::{Fault, FaultKind, FaultTarget},
    units::{parse_duration, parse_positive_duration},
};
use schemars::JsonSchema;
use serde::Deserialize;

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

/// Gives its time since the start of the measured stage too.
pub fn compile(spec: &At<FaultSpec>, services: &[&str], scope: &Scope) -> Result<(Duration, Fault), YamlError> {
    let FaultSpec { kill, stop, pause, restart, at, lasts } = &spec.value;
    let kinds =
        [(FaultKind::Kill, kill), (FaultKind::Stop, stop), (FaultKind::Pause, pause), (FaultKind::Restart, restart)];
    let given: Vec<_> = kinds.into_iter().filter_map(|(kind, service)| Some((kind, service.as_ref()?))).collect();
    let [(kind, service)] = given[..] else {
        return Err(spec.error("give one of `kill`, `stop`, `pause` and `restart`"));
    };
    if !services.contains(&service.value.as_str()) {
        return Err(service.error(unknown("service of the stack", &service.value, services)));
    }
    let at = at.span.holding(scope.constant(at.text())?).parse_with(parse_positive_duration)?;
    let length = scope.setting(lasts, parse_duration)?.or((kind == FaultKind::Restart).then_some(Duration::ZERO));
    Ok((at, Fault { kind, target: FaultTarget::Service(service.value.clone()), length }))
}
