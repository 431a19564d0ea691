//! An MCP step, and what is done for it before the run.

use std::{borrow::Cow, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue};
use loadline_core::schedule::Shard;
use loadline_plan::{Action, Request, Scenario, Step, check::Reply, mcp::McpCall, template::Values};

use super::{Audience, Performer, Run, http::render, idle::Held};
use crate::{
    Failure, Network, Trace,
    mcp::{McpError, Tool},
};

impl Performer {
    pub(super) async fn mcp(
        &self,
        call: &McpCall,
        bearer: Option<HeaderValue>,
        step: &Step,
        trace: &Trace,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        let base = base(call, bearer.clone(), &mut run.values)?;
        let pool = match self.pools.known(&call.server) {
            Some(pool) => pool,
            None => Box::pin(self.pools.meet(&call.server, base.as_deref())).await?,
        };
        if self.is_held(step, run) {
            run.held = Some(Held::Mcp(Box::pin(pool.idle(&self.client, base.as_deref(), trace)).await?));
            return Ok(());
        }
        let tool = call.tool.as_ref().map(|name| pool.tool(name)).transpose();
        let tool = tool.map_err(|error| Failure::because("unknown_tool", error))?;
        let arguments = call.arguments.render(&mut run.values)?;
        let session = match pool.ready() {
            Some(session) => session,
            None => Box::pin(pool.open(&self.client, base.as_deref(), trace)).await?,
        };
        if let Some(bearer) = bearer {
            session.authorize(bearer);
        }
        let request = match tool {
            Some(tool) => tool.call(session.revision(), &arguments),
            None => Tool::list_call(session.revision(), None),
        };
        run.log_message(&request.body);
        let reply = session.request(&self.client, &request, trace).await?;
        run.log_message(&reply.message);
        reply.succeeded()?;
        if step.needs_body() {
            step.examine(Reply { headers: &HeaderMap::new(), body: reply.result()? }, &mut run.values)?;
        }
        Ok(())
    }

    /// Detects each server, and refuses a tool that it lacks. With `fill`, also opens the pooled sessions.
    ///
    /// A server whose URL or headers come from a capture cannot be reached yet, and is left to its first call.
    pub async fn prepare_mcp(&self, fill: bool) -> Result<(), McpError> {
        for operation in &self.scenario.operations {
            for (number, step) in (1..).zip(&operation.steps) {
                let Action::Mcp(call) = &step.action else { continue };
                let unusable = |failure| McpError::Unusable { server: call.server.label().into(), failure };
                let mut bearer = None;
                if let Some(grant) = step.action.oauth() {
                    let header = self.network.tokens.of(grant).header(&self.network, self.timeout).await;
                    bearer = Some(header.map_err(|error| unusable(Failure::Auth(error)))?);
                }
                let rendered = operation.rehearse().map(|mut values| base(call, bearer, &mut values));
                let Ok(Ok(base)) = rendered else { continue };
                let pool = self.pools.meet(&call.server, base.as_deref()).await.map_err(unusable)?;
                call.tool.iter().try_for_each(|name| pool.tool(name).map(drop))?;
                if self.scenario.idle && number == operation.steps.len() {
                    pool.check_can_idle()?;
                } else if fill {
                    pool.fill(&self.client, base.as_deref()).await.map_err(unusable)?;
                }
            }
        }
        Ok(())
    }
}

impl Run<'_> {
    fn log_message(&mut self, message: &bytes::Bytes) {
        if let Audience::Probe(steps) = &mut self.audience {
            steps.last_mut().into_iter().for_each(|step| step.messages.push(message.clone()));
        }
    }
}

/// The URL and headers of a call's messages, unless they go to a process.
fn base<'a>(
    call: &'a McpCall,
    bearer: Option<HeaderValue>,
    values: &mut Values,
) -> Result<Option<Cow<'a, Request>>, Failure> {
    call.server.request().map(|template| render(template, bearer, values)).transpose()
}

/// Meets the scenario's MCP servers, starting those that are commands. [`Network::mcp_servers`] then has them.
pub async fn detect_mcp(scenario: Arc<Scenario>, network: Arc<Network>, timeout: Duration) -> Result<(), McpError> {
    let performer = Performer::new(scenario, network, Shard::WHOLE, timeout, 0);
    let result = performer.prepare_mcp(false).await;
    performer.pools.close().await;
    result
}
