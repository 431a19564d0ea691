//! The `report` section: what a plan's reports say about themselves.

use std::collections::BTreeMap;

use loadline_config::{
    template::Scope,
    yaml::{At, Text, YamlError, unknown},
};
use loadline_core::record::SCHEMA_VERSION;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::searchbase;

const SCHEMAS: [&str; 2] = [SCHEMA_VERSION, searchbase::REPORT_SCHEMA];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reporting {
    pub schema: Option<String>,
    /// Targets appear by host and port alone.
    pub hides_urls: bool,
    pub revision: Option<String>,
    /// Of the services that were started elsewhere.
    pub stand_ins: Vec<String>,
}

/// What reports hold.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ReportSpec {
    /// The schema that report.json satisfies. By default loadline-report/v1.
    schema: Option<At<String>>,
    /// Parameters whose values are recorded for each operation. By default none is.
    params: Vec<At<String>>,
    /// `false` names targets by host and port, and not by origin.
    urls: Option<bool>,
    /// The revision under test.
    revision: Option<Text>,
    /// Services started elsewhere that are stand-ins, with commas between.
    stand_ins: Option<Text>,
}

impl ReportSpec {
    pub fn compile(&self, scope: &Scope) -> Result<Reporting, YamlError> {
        if let Some(schema) = self.schema.as_ref().filter(|schema| !SCHEMAS.contains(&schema.value.as_str())) {
            return Err(schema.error(unknown("schema", &schema.value, SCHEMAS)));
        }
        self.params.iter().try_for_each(|name| scope.check_name(name.text()))?;
        let text = |text: &Option<Text>| scope.setting(text, str::parse::<String>);
        let stand_ins = text(&self.stand_ins)?;
        Ok(Reporting {
            schema: self.schema.as_ref().map(|schema| schema.value.clone()),
            hides_urls: self.urls == Some(false),
            revision: text(&self.revision)?,
            stand_ins: stand_ins.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect(),
        })
    }

    /// The recorded parameters that have a value in an operation's `scope`.
    pub fn params(&self, scope: &Scope) -> Result<BTreeMap<String, String>, YamlError> {
        let mut params = BTreeMap::new();
        for name in &self.params {
            let value = scope.constant(name.span.holding(&format!("{{{{ params.{} | default('') }}}}", name.value)))?;
            params.extend((!value.is_empty()).then(|| (name.value.clone(), value)));
        }
        Ok(params)
    }
}
