//! Where a callback holds its events, its ids and its signature.

use http::HeaderName;
use loadline_config::{
    JsonPath,
    template::Scope,
    yaml::{At, Short, Text, YamlError},
};
use loadline_net::parse_header_name;
use schemars::JsonSchema;
use serde::Deserialize;

use super::scheme::{Scheme, SchemeSpec};

/// What the sender's requests to the receiver look like.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallbackSpec {
    /// A JSONPath to each event, where one request carries several. The other paths then start at an event.
    events: Option<At<String>>,
    /// With both a header and a JSONPath, the two must agree.
    execution_id: At<Short<IdSpec>>,
    /// An id that is new for each attempt.
    attempt_id: Option<At<Short<IdSpec>>>,
    /// A JSONPath to the part that may not change between attempts. By default all of the event.
    payload: Option<At<String>>,
    /// `standard-webhooks`, `svix`, `stripe`, `github`, `shopify`, `slack`, `none`, or a description of an HMAC.
    signature: At<Short<SchemeSpec>>,
    /// The secrets that the sender already has. A signature by any of them is valid.
    #[serde(default)]
    secrets: Vec<Text>,
}

/// Where an id is. A JSONPath on its own is short for `json`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct IdSpec {
    /// The header that holds it.
    header: Option<At<String>>,
    /// A JSONPath to it.
    json: Option<At<String>>,
}

#[derive(Debug, Clone)]
pub struct CallbackShape {
    pub events: Option<JsonPath>,
    pub execution_id: IdPlace,
    pub attempt_id: Option<IdPlace>,
    pub payload: Option<JsonPath>,
    pub scheme: Option<Scheme>,
}

/// At least one is present.
#[derive(Debug, Clone)]
pub struct IdPlace {
    pub header: Option<HeaderName>,
    pub json: Option<JsonPath>,
}

pub(super) fn path(text: &Option<At<String>>) -> Result<Option<JsonPath>, YamlError> {
    text.as_ref().map(At::parse).transpose()
}

impl CallbackSpec {
    pub(super) fn compile(&self, scope: &Scope) -> Result<CallbackShape, YamlError> {
        let execution_id = place(&self.execution_id, scope)?;
        if self.events.is_some() && execution_id.header.is_some() {
            return Err(self.execution_id.error("one header cannot name each of several `events`; give only `json`"));
        }
        Ok(CallbackShape {
            events: path(&self.events)?,
            execution_id,
            attempt_id: self.attempt_id.as_ref().map(|id| place(id, scope)).transpose()?,
            payload: path(&self.payload)?,
            scheme: Scheme::compile(&self.signature, scope)?,
        })
    }

    pub(super) fn secrets(&self, scope: &Scope) -> Result<Vec<String>, YamlError> {
        self.secrets.iter().map(|secret| scope.constant(secret.text())).collect()
    }
}

fn place(spec: &At<Short<IdSpec>>, scope: &Scope) -> Result<IdPlace, YamlError> {
    match &spec.value {
        Short::Value(json) => Ok(IdPlace { header: None, json: Some(scope.source().parsed(spec.span.holding(json))?) }),
        Short::Full(IdSpec { header: None, json: None }) => Err(spec.error("give a `header`, a `json` path or both")),
        Short::Full(IdSpec { header, json }) => Ok(IdPlace {
            header: header.as_ref().map(|name| name.parse_with(parse_header_name)).transpose()?,
            json: path(json)?,
        }),
    }
}
