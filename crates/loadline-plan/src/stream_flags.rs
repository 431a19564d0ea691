//! The flags that make a URL an event stream or an MCP server.

use std::{num::NonZero, sync::Arc, time::Duration};

use bytes::Bytes;
use clap::{ArgGroup, Args};
use http::Method;
use loadline_core::units::parse_positive_duration;

use crate::{
    Action, Operation, Plan, PlanError, RequestFlags,
    address::authority,
    http::RequestTemplate,
    input::{self, BODY_LIMIT_MIB},
    mcp::{Address, Command, McpCall, McpServer, Revision, Sessions, Transport},
    sse::{self, SseStream, Until},
    template::Template,
};

const SSE: [&str; 4] = ["sse", "sse_events", "sse_duration", "sse_marker"];
const MCP: [&str; 7] =
    ["mcp", "mcp_tool", "mcp_args", "mcp_command", "mcp_transport", "mcp_protocol_version", "mcp_sessions"];

#[derive(Debug, Clone, Default, PartialEq, Args)]
#[command(next_help_heading = "SSE and MCP", about = None, long_about = None)]
#[command(group = ArgGroup::new("any_mcp").args(MCP).multiple(true).conflicts_with_all(SSE))]
pub struct StreamFlags {
    /// Read the response as server-sent events, until the server ends it
    #[arg(long)]
    sse: bool,
    /// End each stream after this many events
    #[arg(long, value_name = "N", value_parser = sse::parse_count)]
    sse_events: Option<NonZero<u64>>,
    /// End each stream this long after its first event
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    sse_duration: Option<Duration>,
    /// End each stream at the event with this data or name, such as [DONE]
    #[arg(long, value_name = "TEXT", value_parser = sse::parse_marker)]
    sse_marker: Option<String>,
    /// Hold SSE streams or MCP sessions open; every rate is then a count of sessions
    #[arg(long, conflicts_with_all = ["sse_events", "sse_duration", "sse_marker", "mcp_tool", "mcp_sessions"])]
    idle: bool,
    /// Speak MCP. Without --mcp-tool, the operation lists the server's tools
    #[arg(long)]
    mcp: bool,
    /// Call this MCP tool
    #[arg(long, value_name = "NAME")]
    mcp_tool: Option<String>,
    /// The tool's arguments: a JSON object, or @FILE [default: {}]
    #[arg(long, value_name = "JSON", requires = "mcp_tool")]
    mcp_args: Option<String>,
    /// Start this MCP server and speak over its standard input and output, in place of a URL
    #[arg(long, value_name = "COMMAND")]
    mcp_command: Option<String>,
    /// http (Streamable HTTP), sse (legacy HTTP+SSE) or stdio [default: detected]
    #[arg(long, value_name = "TRANSPORT")]
    mcp_transport: Option<Transport>,
    /// A revision, such as 2025-11-25 [default: the newest that the server speaks]
    #[arg(long, value_name = "REVISION")]
    mcp_protocol_version: Option<Revision>,
    /// Share a pool of sessions, or open one for each call [default: pooled, which is 16]
    #[arg(long, value_name = "pooled|N|per-call")]
    mcp_sessions: Option<Sessions>,
}

impl StreamFlags {
    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// A plan with one operation, for when any of these flags [is given](Self::are_given).
    pub fn plan(&self, url: Option<&str>, flags: &RequestFlags) -> Result<Plan, PlanError> {
        if url.is_some_and(Plan::is_file) {
            return Err(PlanError::new("the SSE and MCP flags are for a URL; in a plan, use `sse`, `mcp` and `idle`"));
        }
        let request = url.map(|url| flags.request(url)).transpose()?;
        let (name, operation, action) = match request {
            Some(request) if !self.is_mcp() => {
                let until =
                    Until { events: self.sse_events, duration: self.sse_duration, marker: self.sse_marker.clone() };
                let name = authority(&request.url).to_owned();
                (name, "stream", Action::Sse(SseStream::new(RequestTemplate::fixed(request, flags.location), until)))
            }
            request => {
                let call = self.call(request, flags)?;
                let operation = self.mcp_tool.as_deref().unwrap_or("list-tools");
                (call.server.label().to_owned(), operation, Action::Mcp(call))
            }
        };
        let operation = Operation::single(if self.idle { "session" } else { operation }, action, flags.check()?);
        if self.idle {
            operation.check_can_idle().map_err(|why| PlanError::flag("--idle", why))?;
        }
        let mut plan = Plan::single(name, operation, flags)?;
        plan.scenarios[0].idle = self.idle;
        Ok(plan)
    }

    fn is_mcp(&self) -> bool {
        let pins = self.mcp_transport.is_some() || self.mcp_protocol_version.is_some() || self.mcp_sessions.is_some();
        self.mcp || self.mcp_tool.is_some() || self.mcp_command.is_some() || pins
    }

    fn call(&self, request: Option<crate::Request>, flags: &RequestFlags) -> Result<McpCall, PlanError> {
        let shapes_request = request.as_ref().is_some_and(|request| request.method != Method::GET);
        if shapes_request || flags.location || flags.expect_status.is_some() {
            let why =
                "-X, -d, -L and --expect-status do not apply to MCP; give the final URL, and --mcp-args for input";
            return Err(PlanError::new(why));
        }
        let address = match (request, &self.mcp_command) {
            (Some(request), None) => Ok(Address::Url(RequestTemplate::fixed(request, false).into())),
            (None, Some(_)) if !flags.headers.is_empty() || flags.user.is_some() => {
                Err("stdio has no headers; drop -H and -u")
            }
            (None, Some(command)) => Command::parse(command, ".".into()).map(Address::Command),
            _ => Err("give a URL or this flag, and not both"),
        };
        let address = address.map_err(|why| PlanError::flag("--mcp-command", why))?;
        let server = McpServer::new(address, self.mcp_transport, self.mcp_protocol_version, self.mcp_sessions);
        let arguments = read_arguments(self.mcp_args.as_deref().unwrap_or("{}"));
        Ok(McpCall {
            server: Arc::new(server.map_err(PlanError::new)?),
            tool: self.mcp_tool.clone(),
            arguments: Template::fixed(arguments.map_err(|why| PlanError::flag("--mcp-args", why))?),
        })
    }
}

/// The text goes out as it was written, so that no number is rounded on the way.
fn read_arguments(given: &str) -> Result<Bytes, String> {
    let text =
        given.strip_prefix('@').map_or(Ok(given.into()), |path| input::read_text(path.as_ref(), BODY_LIMIT_MIB))?;
    let advice = r#"write a JSON object in single quotes, such as '{"query":"x"}'"#;
    match serde_json::from_str(&text) {
        Ok(serde_json::Value::Object(_)) => Ok(text.trim().to_owned().into()),
        Ok(_) => Err(advice.into()),
        Err(error) => Err(format!("{error}; {advice}")),
    }
}
