//! What an answer says of event streams and MCP servers.

use loadline_core::{
    record::{McpRecord, Mode, Report},
    tally::{Counter, Tally, Timing},
    units::show_count,
};

use crate::{answer::Answer, wording};

/// `total` covers the report's headline stages.
pub(crate) fn rows(answer: &mut Answer, report: &Report, total: &Tally) {
    if let events @ 1.. = total.count(Counter::Events) {
        let seconds: f64 = report.headline_phases().iter().map(|phase| phase.window_seconds).sum();
        answer.row("Events", &format!("{} ({} in all)", wording::rate(events as f64 / seconds), show_count(events)));
        for (name, timing) in [("First event", Timing::FirstEvent), ("Event gap", Timing::EventGap)] {
            wording::timing(total, timing).inspect(|text| answer.row(name, text));
        }
        if total.count(Counter::Timeouts) > 0 {
            answer.advise(
                "A stream must end within --timeout. If it has no end, give one with --sse-events, --sse-duration or \
                 --sse-marker (`until` in a plan).",
            );
        }
    }
    for server in &report.settings.mcp {
        answer.row("MCP", &mcp(server, report.mode));
    }
}

pub(crate) fn mcp(server: &McpRecord, mode: Mode) -> String {
    let McpRecord { transport, revision, sessions } = server;
    let policy = if mode == Mode::Idle { String::new() } else { format!(", sessions: {sessions}") };
    format!("revision {revision} over {transport}{policy}")
}
