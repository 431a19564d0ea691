use std::{
    process::Command,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::{command::*, streaming::*};

const EVENTS: &str = ": hello\n\ndata: {\"n\":1}\r\n\r\nevent: ping\ndata: {}\n\ndata: two\r\rdata: {\"n\":3}\n\n";

fn serving(events: &'static str, closes: bool) -> Streaming {
    Streaming::start(move |_, socket| {
        socket.stream(events);
        if closes {
            socket.close();
        }
    })
}

#[test]
fn a_stream_ends_as_it_is_told_to_and_heartbeats_are_not_events() {
    let (closing, endless) = (serving(EVENTS, true), serving(EVENTS, false));
    for (server, flags, events) in [
        (&closing, "--sse", 3),
        (&endless, "--sse-events 2", 2),
        (&endless, "--sse-marker two", 1),
        (&endless, "--sse-marker ping", 1),
        (&endless, "--sse-duration 300ms", 3),
    ] {
        let ended =
            loadline(&format!("run {} {flags} --rate 1 --duration 1s", server.url)).exits(0).says("First event");
        assert_eq!(ended.report()["phases"][0]["operations"][0]["counters"]["events"], events, "{flags}");
        assert_eq!(ended.file("summary.md").contains("Event gap"), events > 1, "{flags}");
    }
    assert_eq!(closing.heard("GET")[0].header("accept"), "text/event-stream");
}

#[test]
fn each_way_that_a_stream_fails_has_its_class() {
    let page = Streaming::start(|_, socket| socket.respond(200, "content-type: text/html\r\n", "data: x\n\n"));
    for (server, flags, class) in [
        (serving(EVENTS, true), "--sse-events 4", "stream_ended_early"),
        (serving(EVENTS, true), "--sse-marker [DONE]", "stream_ended_early"),
        (serving(EVENTS, true), "--sse-duration 1m", "stream_ended_early"),
        (serving(EVENTS, false), "--sse --timeout 300ms", "timeout"),
        (serving(": only this\n\n", false), "--sse-duration 1m --timeout 300ms", "timeout"),
        (serving(": only this\n\n", true), "--sse", "no_events"),
        (serving(EVENTS, true), "--sse --expect-body four", "check_body"),
        (page, "--sse", "not_event_stream"),
    ] {
        loadline(&format!("probe {} {flags}", server.url)).exits(4).says(&format!("FAILED, {class}"));
    }
}

#[test]
fn an_endless_event_meets_the_limit() {
    let server = Streaming::start(|_, socket| socket.stream(&format!("data: {}", "x".repeat(2 << 20))));
    loadline(&format!("probe {} --sse", server.url)).exits(4).says("event_too_large").says("--max-body");
}

#[test]
fn the_time_for_which_a_stream_is_listened_to_is_not_latency() {
    let server = serving(EVENTS, false);
    let words = format!("run {} --sse-duration 3s --timeout 2s --rate 1 --duration 1s", server.url);
    let report = loadline(&words).exits(5).says("the full load was never held").report();
    assert!(number(&report["latency"]["max_ms"]) < 2100.0 && report["safe_capacity"] == 0.0);
}

#[test]
fn checks_and_captures_read_the_events_as_an_array() {
    let server = serving(EVENTS, false);
    let plan = r#"
operations:
  chat:
    steps:
      - sse: URL
        until: {events: 3}
        check: {json: {"$[0].n": 1, "$[1]": two}}
        capture: {last: "$[-1].n"}
      - sse: {url: URL, json: {after: "{{ last }}"}}
        until: {marker: two}
"#;
    with_plan("probe", &plan.replace("URL", &server.url)).exits(0).says("message: two");
    assert_eq!(server.heard("POST")[0].body, json!({"after": 3}));
}

/// Holds `most` streams at once. Any further one is given to `excess`.
fn holding(most: u64, excess: impl Fn(&Socket) + Send + Sync + 'static) -> Streaming {
    let open = AtomicU64::new(0);
    Streaming::start(move |_, socket| {
        if open.fetch_add(1, SeqCst) < most {
            socket.stream("");
            socket.wait_for_hang_up();
        } else {
            excess(socket);
        }
        open.fetch_sub(1, SeqCst);
    })
}

#[test]
fn idle_discovery_doubles_and_is_worded_as_sessions() {
    let _cores = alone();
    let server = holding(25, |socket| socket.respond(503, "", ""));
    let ended = loadline(&format!("discover {} --idle --start-rate 10 --stage-duration 4s", server.url));
    assert!(!ended.stderr.contains("has not answered"), "{}", ended.stderr);
    let report = ended.exits(0).says("Safe capacity: 14 sessions").says("40 sessions").report();
    assert_eq!((&report["mode"], &report["last_stable_rate"]), (&json!("idle"), &json!(20.0)));
    assert_eq!((&report["first_unstable_rate"], &report["limiting_signal"]), (&json!(40.0), &json!("errors")));
}

#[test]
fn a_session_that_drops_or_never_opens_is_a_failure() {
    let _cores = alone();
    let dropping = holding(6, |socket| {
        socket.stream("");
        thread::sleep(Duration::from_millis(20));
        socket.close();
    });
    for (server, class) in [(dropping, "session_dropped"), (holding(6, Socket::wait_for_hang_up), "timeout")] {
        let report = loadline(&format!("run {} --idle --rate 10 --duration 2s", server.url)).exits(4).report();
        assert_eq!((counts(&report), &report["errors"][class]), ([10, 6, 4, 0], &json!(4)));
    }
}

#[test]
fn running_out_of_descriptors_is_the_generators_limit() {
    let _cores = alone();
    let server = serving("", false);
    let script = format!("ulimit -n 64 && exec \"$0\" run {} --idle --rate 100 --duration 3s --threads 1", server.url);
    let ended = Running::spawn(Command::new("sh").args(["-c", &script, BINARY])).wait();
    let report = ended.exits(5).says("file descriptors").report();
    assert_eq!((&report["limiting_signal"], counts(&report)[2]), (&json!("generator"), 0));
}

#[test]
fn what_makes_no_sense_for_streams_is_refused_before_any_load() {
    let server = serving("", false);
    for (flags, why) in [
        ("--idle --rate 2.5", "whole number"),
        ("--idle --rate max", "needs a number"),
        ("--idle --connections 5", "cap on connections"),
        ("--idle --expect-body x", "no body to check"),
        ("--idle --sse-events 2", "cannot be used with"),
        ("--sse-events 0", "1 or more"),
    ] {
        loadline(&format!("run {} {flags}", server.url)).exits(2).says(why);
    }
    for (plan, why) in [
        ("operations: {a: {http: URL, until: {events: 1}}}", "`until` ends the stream"),
        ("operations: {a: {http: URL}}\nscenarios: {s: {idle: true}}", "ends with an `sse` or `mcp` step"),
    ] {
        with_plan("run", &plan.replace("URL", &format!("'{}'", server.url))).exits(2).says(why);
    }
    assert!(server.heard("GET").is_empty());
}
