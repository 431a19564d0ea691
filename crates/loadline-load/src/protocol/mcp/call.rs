//! An MCP step, and what is done for it before the run.

use std::{borrow::Cow, cell::OnceCell, sync::Arc};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::{HeaderMap, HeaderValue};
use loadline_config::{
    check::Reply,
    http::RequestTemplate,
    template::{Template, Values},
};
use loadline_core::{
    failure::Described,
    record::{Facts, Unit},
};
use loadline_net::{Failure, Request, Trace};
use serde::{Deserialize, Serialize};

use super::{
    CLASSES, McpServer, NOT_MCP, UNKNOWN_TOOL,
    detect::Detections,
    message::RpcRequest,
    pool::{Pools, SessionPool},
    session::McpSession,
};
use crate::{
    Operation, Step,
    executor::{Executor, OperationRun},
    protocol::{Held, PrepareError, Protocol, Purpose, Server, http::render},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct McpCall {
    pub server: Arc<McpServer>,
    pub method: Method,
}

/// Arguments render to a JSON object.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Method {
    ListTools,
    CallTool { name: String, arguments: Template },
    ReadResource { uri: Template },
    GetPrompt { name: String, arguments: Template },
}

impl Protocol for McpCall {
    type Shared = Detections;
    type Local = OnceCell<Pools>;

    const UNIT: Unit = Unit::Calls;
    const CLASSES: Described = CLASSES;

    fn request(&self) -> Option<&RequestTemplate> {
        self.server.request()
    }

    async fn run(
        &self,
        executor: &Executor,
        step: &Step,
        trace: &Trace,
        run: &mut OperationRun<'_>,
    ) -> Result<(), Failure> {
        // Boxed, so that a plain request does not carry a call's state.
        Box::pin(self.call(executor, step, trace, run)).await
    }

    fn check_step(&self, step: &Step) -> Result<(), &'static str> {
        match step.needs_headers() || step.check.expects_status() {
            true => Err("an MCP call has no status or headers; check its result with `json` or `body`"),
            false => Ok(()),
        }
    }

    fn check_can_idle(&self) -> Result<(), &'static str> {
        match self.method {
            _ if self.request().is_none() => Err("a stdio server has one session, so there are no idle ones to count"),
            Method::ListTools => Ok(()),
            Method::CallTool { .. } => Err("an idle session calls no tool; remove `tool`"),
            Method::ReadResource { .. } | Method::GetPrompt { .. } => {
                Err("an idle session asks for nothing; remove `resource` or `prompt`")
            }
        }
    }

    fn check_can_divide(&self) -> Result<(), &'static str> {
        let why = "each would start a stdio MCP server of its own; serve it over HTTP, or drop --on and --generators";
        self.request().map(drop).ok_or(why)
    }

    /// A server whose URL or headers come from a capture cannot be reached yet, and is left to its first call.
    async fn prepare(&self, executor: &Executor, operation: &Operation, purpose: Purpose) -> Result<(), PrepareError> {
        let unusable = |failure| self.unusable(failure);
        let grant = self.request().and_then(|request| request.oauth.as_ref());
        let bearer = executor.bearer(grant).await.map_err(|error| unusable(Failure::Auth(error)))?;
        let Ok(Ok(base)) = operation.rehearse().map(|mut values| self.base(bearer, &mut values)) else { return Ok(()) };
        let pool = pools(executor).meet(&self.server, base.as_deref()).await.map_err(unusable)?;
        match &self.method {
            Method::CallTool { name, .. } => pool.detected.tool(name).map(drop)?,
            Method::GetPrompt { name, .. } => pool.detected.check_has_prompt(name)?,
            Method::ListTools | Method::ReadResource { .. } => {}
        }
        match purpose {
            Purpose::Survey => Ok(()),
            Purpose::Calls => pool.fill(&executor.client, base.as_deref()).await.map_err(unusable),
            Purpose::Idle => pool.detected.check_can_idle(),
        }
    }

    async fn close(pools: &Self::Local) {
        if let Some(pools) = pools.get() {
            pools.close().await;
        }
    }

    fn servers(detections: &Detections, threads: u32) -> Vec<Server> {
        detections.all().iter().map(|detected| detected.server(threads)).collect()
    }

    fn describe(facts: &Facts, unit: Unit) -> Option<(&'static str, String)> {
        let policy =
            if unit == Unit::Sessions { String::new() } else { format!(", sessions: {}", facts.get("sessions")?) };
        Some(("MCP", format!("revision {} over {}{policy}", facts.get("revision")?, facts.get("transport")?)))
    }
}

fn pools(executor: &Executor) -> &Pools {
    executor.protocols.mcp.get_or_init(|| Pools::new(executor.context.clone(), executor.shard, executor.timeout))
}

impl McpCall {
    async fn call(
        &self,
        executor: &Executor,
        step: &Step,
        trace: &Trace,
        run: &mut OperationRun<'_>,
    ) -> Result<(), Failure> {
        let (client, bearer) = (&executor.client, run.bearer.take());
        let base = self.base(bearer.clone(), &mut run.values)?;
        let pool = match pools(executor).known(&self.server) {
            Some(pool) => pool,
            None => Box::pin(pools(executor).meet(&self.server, base.as_deref())).await?,
        };
        if executor.is_held(step, run) {
            run.held = Some(Box::new(Box::pin(pool.idle(client, base.as_deref(), trace)).await?));
            return Ok(());
        }
        let input = match &self.method {
            Method::ListTools => Bytes::new(),
            Method::ReadResource { uri } => uri.render(&mut run.values)?,
            Method::CallTool { arguments, .. } | Method::GetPrompt { arguments, .. } => {
                arguments.render(&mut run.values)?
            }
        };
        let session = match pool.ready() {
            Some(session) => session,
            None => Box::pin(pool.open(client, base.as_deref(), trace)).await?,
        };
        if let Some(bearer) = bearer {
            session.authorize(bearer);
        }
        let request = self.message(&pool, &session, &input)?;
        run.log_message("> MCP request", &request.body);
        let reply = session.request(client, &request, trace).await?;
        run.log_message("< MCP reply", &reply.message);
        reply.succeeded()?;
        if step.needs_body() {
            step.examine(Reply { headers: &HeaderMap::new(), body: reply.result()? }, &mut run.values)?;
        }
        Ok(())
    }

    /// `input` is the rendered arguments or URI.
    fn message(&self, pool: &SessionPool, session: &McpSession, input: &[u8]) -> Result<RpcRequest, Failure> {
        let revision = session.revision();
        Ok(match &self.method {
            Method::ListTools => RpcRequest::new(revision, "tools/list", &[]),
            Method::CallTool { name, .. } => {
                pool.detected.tool(name).map_err(|error| Failure::because(UNKNOWN_TOOL, error))?.call(revision, input)
            }
            Method::ReadResource { .. } => {
                RpcRequest::named(revision, "resources/read", "uri", &String::from_utf8_lossy(input), None)
            }
            Method::GetPrompt { name, .. } => RpcRequest::named(revision, "prompts/get", "name", name, Some(input)),
        })
    }

    /// The URL and headers of its messages, unless they go to a process.
    fn base(&self, bearer: Option<HeaderValue>, values: &mut Values) -> Result<Option<Cow<'_, Request>>, Failure> {
        self.request().map(|template| render(template, bearer, values)).transpose()
    }

    fn unusable(&self, failure: Failure) -> PrepareError {
        let remedy = match failure {
            Failure::Status(401 | 403) => "send credentials with -H 'Authorization: Bearer …', or `auth` in a plan",
            Failure::Timeout => "if it is slow to start, raise --timeout",
            _ => "check the URL's path (often /mcp or /sse) or the command, and any pinned transport or revision",
        };
        let problem = if failure.class() == NOT_MCP { failure.cause() } else { failure.to_string() };
        PrepareError::Unusable { protocol: "MCP", server: self.server.label().into(), problem, remedy }
    }
}

impl Held for McpSession {
    fn lost(&mut self) -> LocalBoxFuture<'_, Failure> {
        Box::pin(McpSession::lost(self))
    }

    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        Box::pin(McpSession::close(*self))
    }
}
