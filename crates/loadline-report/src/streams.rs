//! What an answer says of event streams and of the servers that were met.

use loadline_core::{
    record::Report,
    tally::{Counter, Tally, Timing},
    units::show_count,
};
use loadline_load::protocol;

use crate::{answer::Answer, wording};

/// `total` covers the report's headline stages.
pub(crate) fn rows(answer: &mut Answer, report: &Report, total: &Tally) {
    if let events @ 1.. = total.count(Counter::Events) {
        let seconds: f64 = report.headline_stages().iter().map(|stage| stage.window_seconds).sum();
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
    servers(report).for_each(|(title, text)| answer.row(title, &text));
}

/// A title and a text for each server that a protocol has recorded.
pub(crate) fn servers(report: &Report) -> impl Iterator<Item = (&'static str, String)> {
    let all = report.settings.servers.iter().flat_map(|(key, servers)| servers.iter().map(move |facts| (key, facts)));
    all.filter_map(|(key, facts)| protocol::describe(key, facts, report.unit()))
}
