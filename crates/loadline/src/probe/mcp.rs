//! What `probe` says of an MCP server.

use std::{fmt::Write, sync::Arc};

use loadline_load::{Detected, Network, Tool};
use loadline_plan::Plan;
use tokio_util::sync::CancellationToken;

use crate::{exit::Fatal, output};

/// This much of a tool's description is shown.
const SHOWN_CHARS: usize = 80;

/// Also when a tool is unknown, since the list is then most wanted.
pub async fn show_servers(plan: &Plan, network: &Arc<Network>, interrupt: &CancellationToken) -> Result<(), Fatal> {
    let mut detected = Ok(());
    for scenario in &plan.scenarios {
        detected = detected.and(loadline_engine::detect(scenario, network, plan.timeout, interrupt).await);
    }
    network.mcp_servers().iter().try_for_each(|server| output::print(output::printable(&describe(server))))?;
    Ok(detected?)
}

fn describe(server: &Detected) -> String {
    let (name, transport) = (server.name.as_deref().unwrap_or("unnamed"), server.transport);
    let mut text = format!("MCP server: {name}\n");
    let _ = writeln!(text, "Transport: {} ({}), revision {}", transport.name(), transport.title(), server.revision);
    let _ = writeln!(text, "Sessions: {}", server.record(1).sessions);
    let _ = writeln!(text, "Tools: {} (? marks an optional argument)", server.tools.len());
    text.extend(server.tools.iter().map(tool));
    text + "\n"
}

fn tool(tool: &Tool) -> String {
    let arguments = tool.arguments().map(|(name, required)| format!("{name}{}", if required { "" } else { "?" }));
    let summary = tool.description.as_deref().and_then(|text| text.trim().lines().next()).unwrap_or_default();
    let line = format!("  {}({})  {summary:.SHOWN_CHARS$}", tool.name, arguments.collect::<Vec<_>>().join(", "));
    format!("{}\n", line.trim_end())
}
