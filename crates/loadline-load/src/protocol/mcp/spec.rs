//! The `mcp:` action, as a plan file writes it.

use loadline_config::{
    http::{AuthSpec, HttpSpec},
    template::{Builder, Escape, Scope, Template},
    yaml::{At, Map, Node, Short, Span, Text, YamlError},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Endpoint, McpCall, McpServer, Method, ServerCommand};
use crate::protocol::FromSpec;

/// A call to an MCP server. Checks and captures read the call's `result`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct McpSpec {
    /// The server's endpoint, for either HTTP transport.
    url: Option<At<String>>,
    /// In place of `url`: a command that serves on its standard input and output. It runs in this file's directory.
    command: Option<At<String>>,
    /// Sent with every message.
    headers: Map<At<Node>>,
    /// Replaces the target's. `none` sends no credentials.
    auth: Option<At<Short<AuthSpec>>>,
    /// The tool to call. With no `tool`, `resource` or `prompt`, the server's tools are listed.
    tool: Option<At<String>>,
    /// The URI of a resource to read. Values in it are percent-encoded.
    resource: Option<At<String>>,
    /// The prompt to get.
    prompt: Option<At<String>>,
    /// The arguments of the tool or the prompt.
    arguments: Option<At<Node>>,
    /// `http` (Streamable HTTP), `sse` (legacy HTTP+SSE) or `stdio`. By default it is detected.
    transport: Option<Text>,
    /// A revision, such as 2025-11-25. By default the newest that the server speaks.
    protocol_version: Option<Text>,
    /// `pooled` (16 sessions, the default), the size of the pool, or `per-call`.
    sessions: Option<Text>,
}

impl FromSpec for McpCall {
    type Spec = McpSpec;

    fn from_spec(spec: &At<McpSpec>, scope: &Scope) -> Result<Self, YamlError> {
        Ok(Self { server: spec.value.server(spec.span, scope)?.into(), method: spec.value.method(spec.span, scope)? })
    }
}

impl McpSpec {
    fn server(&self, span: Span, scope: &Scope) -> Result<McpServer, YamlError> {
        let endpoint = match (&self.url, &self.command) {
            (Some(url), None) => {
                let request = HttpSpec::get(url.clone(), self.headers.clone(), self.auth.clone());
                Endpoint::Url(request.compile(scope)?.into())
            }
            (None, Some(command)) if self.headers.is_empty() && self.auth.is_none() => {
                let text = command.span.holding(scope.constant(command.text())?);
                Endpoint::Command(text.parse_with(|text| ServerCommand::parse(text, scope.source().beside(".")))?)
            }
            (None, Some(command)) => return Err(command.error("a command takes neither `headers` nor `auth`")),
            _ => return Err(span.error("give the server's `url` or its `command`, and not both")),
        };
        let server = McpServer::new(
            endpoint,
            scope.setting(&self.transport, str::parse)?,
            scope.setting(&self.protocol_version, str::parse)?,
            scope.setting(&self.sessions, str::parse)?,
        );
        server.map_err(|why| span.error(why))
    }

    fn method(&self, span: Span, scope: &Scope) -> Result<Method, YamlError> {
        let arguments = match &self.arguments {
            None => Template::fixed("{}"),
            Some(arguments) if self.tool.is_none() && self.prompt.is_none() => {
                return Err(arguments.error("name the `tool` or the `prompt` that takes these"));
            }
            Some(arguments) => {
                let template = scope.json(arguments.as_ref())?;
                if template.opening().is_some_and(|first| first != b'{') {
                    return Err(arguments.error("arguments are a mapping of names to values, such as {query: x}"));
                }
                template
            }
        };
        Ok(match (&self.tool, &self.resource, &self.prompt) {
            (None, None, None) => Method::ListTools,
            (Some(name), None, None) => Method::CallTool { name: scope.constant(name.text())?, arguments },
            (None, Some(uri), None) => {
                let mut builder = Builder::new(scope);
                builder.document(uri.text(), Escape::Component)?;
                Method::ReadResource { uri: builder.finish() }
            }
            (None, None, Some(name)) => Method::GetPrompt { name: scope.constant(name.text())?, arguments },
            _ => return Err(span.error("give only one of `tool`, `resource` and `prompt`")),
        })
    }
}
