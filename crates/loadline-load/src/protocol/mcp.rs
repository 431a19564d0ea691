//! An MCP client for load: our own JSON-RPC over the shared HTTP client, so that it has the same clocks and guard.

mod background;
mod call;
mod detect;
mod dialect;
mod inbox;
mod legacy;
mod message;
mod pool;
mod server;
mod session;
mod spec;
mod stdio;
mod streamable;
mod tool;

use loadline_core::failure_classes;

pub use self::{
    call::{McpCall, Method},
    dialect::{Revision, Sessions, Transport},
    message::{Incoming, ReplyKind},
    server::{Endpoint, McpServer, ServerCommand},
};

failure_classes! {
    TOOL_ERROR = "tool_error": "the tool ran and reported a failure (isError); read its message with loadline probe";
    JSONRPC_ERROR = "jsonrpc_error":
        "the server refused the call or failed in it; read its message with loadline probe";
    INPUT_REQUIRED = "input_required":
        "the tool asked for more input instead of finishing; give arguments that need none";
    INVALID_REPLY = "invalid_reply": "the answer was not this call's JSON-RPC reply; see it with loadline probe";
    SESSION_LOST = "session_lost":
        "the server no longer knew the session; look for a restart, or replicas without sticky routing";
    SERVER_EXITED = "server_exited": "the stdio server's process ended; run its command by hand to see why";
    NOT_MCP = "not_mcp": "the server or its tool was not found on first use; see why with loadline probe";
    UNKNOWN_TOOL = "unknown_tool": "the server or its tool was not found on first use; see why with loadline probe";
}
