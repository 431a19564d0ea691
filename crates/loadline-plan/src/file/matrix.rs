//! The `matrix` section: what `loadline matrix` measures unless its flags say otherwise.

use loadline_config::{
    template::Scope,
    yaml::{Text, YamlError},
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MatrixDefaults {
    pub service: Option<String>,
    /// With commas between.
    pub scenarios: Option<String>,
    pub backend: Option<String>,
    pub gateway: Option<String>,
}

/// Defaults for `loadline matrix`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct MatrixSpec {
    /// The service whose CPU and memory limits vary.
    service: Option<Text>,
    /// The scenarios to run in each cell. By default all that size.
    scenarios: Vec<String>,
    /// A name for the service's implementation, which labels the matrix.
    backend: Option<Text>,
    /// A service in front of it, whose fixed limits are recorded.
    gateway: Option<Text>,
}

impl MatrixSpec {
    pub fn compile(&self, scope: &Scope) -> Result<MatrixDefaults, YamlError> {
        Ok(MatrixDefaults {
            service: scope.setting(&self.service, str::parse)?,
            scenarios: (!self.scenarios.is_empty()).then(|| self.scenarios.join(",")),
            backend: scope.setting(&self.backend, str::parse)?,
            gateway: scope.setting(&self.gateway, str::parse)?,
        })
    }
}
