//! Named base URLs, and what is sent with every request to them.

use loadline_net::Address;
use schemars::JsonSchema;
use serde::Deserialize;

use super::auth::AuthSpec;
use crate::{
    template::Scope,
    yaml::{At, Map, Node, Short, YamlError},
};

/// A service. Its headers and credentials go with every request whose URL begins with it, and with no other.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetSpec {
    /// Its base URL.
    url: At<String>,
    /// Sent with each request to it, unless the request sets its own.
    #[serde(default)]
    pub(super) headers: Map<At<Node>>,
    pub(super) auth: Option<At<Short<AuthSpec>>>,
}

pub struct Target<'a> {
    pub url: String,
    pub spec: Option<&'a TargetSpec>,
}

impl<'a> Scope<'a> {
    /// Lets templates use `targets.NAME`.
    pub fn add_targets(&mut self, targets: &'a Map<At<Short<TargetSpec>>>) -> Result<(), YamlError> {
        for (name, target) in targets.iter() {
            let (url, spec) = match &target.value {
                Short::Value(url) => (self.source().scalar(target.span.holding(url))?, None),
                Short::Full(spec) => (spec.url.span.holding(spec.url.value.as_str().into()), Some(spec)),
            };
            let url = url.span.holding(self.constant(url.text())?);
            url.parse_with(Address::parse)?;
            self.add_target(&name.value, Target { url: url.value.trim().into(), spec });
        }
        Ok(())
    }
}
