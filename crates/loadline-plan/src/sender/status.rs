//! How to ask a sender what became of its executions, and how to read the answer.

use std::num::NonZero;

use loadline_config::{
    JsonPath,
    yaml::{At, Text, YamlError},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::callback::path;
use crate::file::operation::OperationSpec;

/// Status look-ups: `one`, `list` or both.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusSpec {
    /// Reads the execution `{{ execution_id }}`. A 404 means that the sender does not know it.
    pub(super) one: Option<At<OperationSpec>>,
    /// Reads a page of a job's executions, with `{{ limit }}` and `{{ offset }}`.
    pub(super) list: Option<At<OperationSpec>>,
    /// A JSONPath to each execution of a page.
    items: Option<At<String>>,
    /// The largest `limit` that the sender honours. By default 100.
    page_size: Option<NonZero<u32>>,
    fields: FieldsSpec,
    /// The statuses that mean success.
    delivered: Vec<Text>,
    /// The statuses that mean that the sender has given up. Any other is pending.
    #[serde(default)]
    failed: Vec<Text>,
}

/// JSONPaths within an execution. Times are RFC 3339.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FieldsSpec {
    /// Its id.
    id: Option<At<String>>,
    /// Its status.
    status: At<String>,
    /// When it was due.
    scheduled_at: Option<At<String>>,
    /// When the sender fired it.
    fired_at: Option<At<String>>,
    /// When the sender recorded it.
    created_at: Option<At<String>>,
}

#[derive(Debug, Clone)]
pub struct StatusShape {
    pub items: Option<JsonPath>,
    pub page_size: u32,
    pub id: Option<JsonPath>,
    pub status: JsonPath,
    pub scheduled_at: Option<JsonPath>,
    pub fired_at: Option<JsonPath>,
    pub created_at: Option<JsonPath>,
    pub delivered: Vec<String>,
    pub failed: Vec<String>,
}

impl StatusShape {
    pub(super) fn compile(spec: &At<StatusSpec>) -> Result<Self, YamlError> {
        let StatusSpec { one, list, items, page_size, fields, delivered, failed } = &spec.value;
        if one.is_none() && list.is_none() {
            return Err(spec.error("give `one`, `list` or both"));
        }
        if let Some(list) = list.as_ref().filter(|_| items.is_none() || fields.id.is_none()) {
            return Err(list.error("a `list` needs `items` and `fields.id`"));
        }
        let words = |texts: &[Text]| texts.iter().map(|text| text.text().value.to_owned()).collect();
        Ok(Self {
            items: path(items)?,
            page_size: page_size.map_or(100, NonZero::get),
            id: path(&fields.id)?,
            status: fields.status.parse()?,
            scheduled_at: path(&fields.scheduled_at)?,
            fired_at: path(&fields.fired_at)?,
            created_at: path(&fields.created_at)?,
            delivered: words(delivered),
            failed: words(failed),
        })
    }
}
