//! The flags that make a URL an event stream or an MCP server.

use std::{num::NonZero, sync::Arc, time::Duration};

use bytes::Bytes;
use clap::{ArgGroup, Args};
use http::Method as HttpMethod;
use loadline_config::{
    PlanError,
    http::RequestTemplate,
    input::{self, BODY_LIMIT_MIB},
    template::Template,
};
use loadline_core::units::parse_positive_duration;
use loadline_load::{
    Action, Operation,
    protocol::{
        mcp::{Endpoint, McpCall, McpServer, Method, Revision, ServerCommand, Sessions, Transport},
        sse::{self, SseStream, StreamEnd},
    },
};
use loadline_net::authority;
use loadline_plan::Plan;
use secrecy::SecretString;

use crate::flags::{RequestFlags, exposed};

const SSE: [&str; 4] = ["sse", "sse_events", "sse_duration", "sse_marker"];
const MCP: [&str; 9] = [
    "mcp",
    "mcp_tool",
    "mcp_resource",
    "mcp_prompt",
    "mcp_args",
    "mcp_command",
    "mcp_transport",
    "mcp_protocol_version",
    "mcp_sessions",
];

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "SSE and MCP", about = None, long_about = None)]
#[command(group = ArgGroup::new("any_mcp").args(MCP).multiple(true).conflicts_with_all(SSE))]
#[command(group = ArgGroup::new("mcp_method").args(["mcp_tool", "mcp_resource", "mcp_prompt"]))]
#[command(group = ArgGroup::new("mcp_with_arguments").args(["mcp_tool", "mcp_prompt"]))]
pub struct ProtocolFlags {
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
    #[arg(long, value_name = "TEXT", value_parser = |text: &str| sse::parse_marker(text).map(SecretString::from))]
    sse_marker: Option<SecretString>,
    /// Hold SSE streams or MCP sessions open; every rate is then a count of sessions
    #[arg(long, conflicts_with_all = ["sse_events", "sse_duration", "sse_marker", "mcp_method", "mcp_sessions"])]
    idle: bool,
    /// Speak MCP. On its own, the operation lists the server's tools
    #[arg(long)]
    mcp: bool,
    /// Call this MCP tool
    #[arg(long, value_name = "NAME")]
    mcp_tool: Option<String>,
    /// Read this MCP resource
    #[arg(long, value_name = "URI")]
    mcp_resource: Option<SecretString>,
    /// Get this MCP prompt
    #[arg(long, value_name = "NAME")]
    mcp_prompt: Option<String>,
    /// The arguments of the tool or the prompt: a JSON object, or @FILE [default: {}]
    #[arg(long, value_name = "JSON", requires = "mcp_with_arguments")]
    mcp_args: Option<SecretString>,
    /// Start this MCP server and speak over its standard input and output, in place of a URL
    #[arg(long, value_name = "COMMAND")]
    mcp_command: Option<SecretString>,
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

impl ProtocolFlags {
    pub fn are_given(&self) -> bool {
        let ends_stream = self.sse_events.is_some() || self.sse_duration.is_some() || self.sse_marker.is_some();
        self.sse || ends_stream || self.idle || self.is_mcp()
    }

    /// A plan with one operation, for when any of these flags [is given](Self::are_given).
    pub fn plan(&self, url: Option<&str>, flags: &RequestFlags) -> Result<Plan, PlanError> {
        if url.is_some_and(Plan::is_file) {
            return Err(PlanError::new("the SSE and MCP flags are for a URL; in a plan, use `sse`, `mcp` and `idle`"));
        }
        let request = url.map(|url| flags.request(url)).transpose()?;
        let (name, operation, action) = match request {
            Some(request) if !self.is_mcp() => {
                let until = StreamEnd {
                    events: self.sse_events,
                    duration: self.sse_duration,
                    marker: exposed(&self.sse_marker).map(Into::into),
                };
                let name = authority(&request.url).to_owned();
                (name, "stream", Action::Sse(SseStream::new(RequestTemplate::fixed(request, flags.location), until)))
            }
            request => {
                let call = self.call(request, flags)?;
                let usual = if self.mcp_resource.is_some() { "read-resource" } else { "list-tools" };
                let operation = self.mcp_tool.as_deref().or(self.mcp_prompt.as_deref()).unwrap_or(usual);
                (call.server.label().to_owned(), operation, Action::Mcp(call))
            }
        };
        let operation = Operation::single(if self.idle { "session" } else { operation }, action, flags.check()?);
        if self.idle {
            operation.check_can_idle().map_err(|why| PlanError::flag("--idle", why))?;
        }
        let mut plan = flags.configure(Plan::single(&name, operation))?;
        plan.scenarios[0].workload.idle = self.idle;
        Ok(plan)
    }

    fn is_mcp(&self) -> bool {
        let pins = self.mcp_transport.is_some() || self.mcp_protocol_version.is_some() || self.mcp_sessions.is_some();
        let asks = self.mcp_tool.is_some() || self.mcp_resource.is_some() || self.mcp_prompt.is_some();
        self.mcp || asks || self.mcp_command.is_some() || pins
    }

    fn call(&self, request: Option<loadline_net::Request>, flags: &RequestFlags) -> Result<McpCall, PlanError> {
        let shapes_request = request.as_ref().is_some_and(|request| request.method != HttpMethod::GET);
        if shapes_request || flags.location || flags.expect_status.is_some() {
            let why =
                "-X, -d, -L and --expect-status do not apply to MCP; give the final URL, and --mcp-args for input";
            return Err(PlanError::new(why));
        }
        let endpoint = match (request, exposed(&self.mcp_command)) {
            (Some(request), None) => Ok(Endpoint::Url(RequestTemplate::fixed(request, false).into())),
            (None, Some(_)) if !flags.headers.is_empty() || flags.user.is_some() => {
                Err("stdio has no headers; drop -H and -u")
            }
            (None, Some(command)) => ServerCommand::parse(command, ".".into()).map(Endpoint::Command),
            _ => Err("give a URL or this flag, and not both"),
        };
        let endpoint = endpoint.map_err(|why| PlanError::flag("--mcp-command", why))?;
        let server = McpServer::new(endpoint, self.mcp_transport, self.mcp_protocol_version, self.mcp_sessions);
        let arguments = read_arguments(exposed(&self.mcp_args).unwrap_or("{}"));
        let arguments = Template::fixed(arguments.map_err(|why| PlanError::flag("--mcp-args", why))?);
        let method = match (self.mcp_tool.clone(), exposed(&self.mcp_resource), self.mcp_prompt.clone()) {
            (Some(name), ..) => Method::CallTool { name, arguments },
            (_, Some(uri), _) => Method::ReadResource { uri: Template::fixed(uri.to_owned()) },
            (.., Some(name)) => Method::GetPrompt { name, arguments },
            (None, None, None) => Method::ListTools,
        };
        Ok(McpCall { server: Arc::new(server.map_err(PlanError::new)?), method })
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
