//! The `mcp:` action, as a plan file writes it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Address, Command, McpCall, McpServer};
use crate::{
    http::{AuthSpec, HttpSpec},
    template::{Scope, Template},
    yaml::{At, Fault, Map, Node, Short, Span, Text},
};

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
    /// The tool to call. Without one, the server's tools are listed.
    tool: Option<At<String>>,
    /// The tool's arguments.
    arguments: Option<At<Node>>,
    /// `http` (Streamable HTTP), `sse` (legacy HTTP+SSE) or `stdio`. By default it is detected.
    transport: Option<Text>,
    /// A revision, such as 2025-11-25. By default the newest that the server speaks.
    protocol_version: Option<Text>,
    /// `pooled` (16 sessions, the default), the size of the pool, or `per-call`.
    sessions: Option<Text>,
}

impl McpSpec {
    pub fn compile(&self, span: Span, scope: &Scope) -> Result<McpCall, Fault> {
        let address = match (&self.url, &self.command) {
            (Some(url), None) => {
                let request = HttpSpec::get(url.clone(), self.headers.clone(), self.auth.clone());
                Address::Url(request.compile(scope)?.into())
            }
            (None, Some(command)) if self.headers.is_empty() && self.auth.is_none() => {
                let text = command.span.holding(scope.constant(command.text())?);
                Address::Command(text.parse_with(|text| Command::parse(text, scope.source().beside(".")))?)
            }
            (None, Some(command)) => return Err(command.fault("a command takes neither `headers` nor `auth`")),
            _ => return Err(span.fault("give the server's `url` or its `command`, and not both")),
        };
        let server = McpServer::new(
            address,
            scope.setting(&self.transport, str::parse)?,
            scope.setting(&self.protocol_version, str::parse)?,
            scope.setting(&self.sessions, str::parse)?,
        );
        let arguments = match &self.arguments {
            None => Template::fixed("{}"),
            Some(arguments) if self.tool.is_none() => return Err(arguments.fault("name the `tool` that takes these")),
            Some(arguments) => {
                let template = scope.json(arguments.as_ref())?;
                if template.opening().is_some_and(|first| first != b'{') {
                    return Err(arguments.fault("arguments are a mapping of names to values, such as {query: x}"));
                }
                template
            }
        };
        Ok(McpCall {
            server: Arc::new(server.map_err(|why| span.fault(why))?),
            tool: self.tool.as_ref().map(|tool| scope.constant(tool.text())).transpose()?,
            arguments,
        })
    }
}
