//! MCP over Streamable HTTP, with sessions or stateless. The official SDK speaks the protocol, so it is an
//! independent check on Loadline's client.

use std::{net::SocketAddr, sync::Arc};

use axum::Router;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};

use super::{MAX_REQUEST, backend::Backend, tools};

pub fn routes(backend: Arc<Backend>, address: SocketAddr) -> Router {
    let config = StreamableHttpServerConfig::default()
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_REQUEST)
        .enforce_origin_validation();
    // Off loopback, clients use names that the gateway cannot know, such as a Compose service's.
    let config = if address.ip().is_loopback() {
        config.with_allowed_hosts(["localhost".to_owned(), address.ip().to_string()])
    } else {
        config.disable_allowed_hosts()
    };
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(Handler(backend.clone())), sessions, config);
    Router::new().route_service("/mcp/http", service)
}

struct Handler(Arc<Backend>);

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new(tools::SERVER_NAME, tools::SERVER_VERSION))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let text = context.ct.run_until_cancelled(tools::call(&self.0, &call.name, call.arguments)).await;
        let result = match text.ok_or_else(|| ErrorData::internal_error("cancelled", None))?? {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        };
        Ok(result.into())
    }

    /// A subscription is how a stateless client holds an idle stream.
    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }
}
