//! MCP over HTTP, against a scripted server for faults and the gateway, which is built on the official Rust SDK.

use std::{
    collections::BTreeSet,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{command::*, streaming::*};

const JSON: &str = "content-type: application/json\r\n";
const FOUR_CALLS: &str = "--rate 4 --duration 1s --threads 1";

fn reply(heard: &Heard, result: Value) -> String {
    json!({"jsonrpc": "2.0", "id": heard.body["id"], "result": result}).to_string()
}

/// A server of the handshake era. `script` may take a request over, by returning true.
fn scripted(script: impl Fn(&Heard, &Socket) -> bool + Send + Sync + 'static) -> Streaming {
    let sessions = AtomicU64::new(0);
    Streaming::start(move |heard, socket| {
        let answer = |headers: &str, result| socket.respond(200, &format!("{JSON}{headers}"), &reply(heard, result));
        match heard.kind() {
            _ if script(heard, socket) => {}
            "server/discover" => socket.respond(404, "", "not found"),
            "initialize" => {
                let id = format!("Mcp-Session-Id: s{}\r\n", sessions.fetch_add(1, SeqCst));
                answer(&id, json!({"protocolVersion": "2025-06-18"}));
            }
            "tools/list" if heard.body["params"]["cursor"].is_null() => {
                answer("", json!({"tools": [{"name": "first"}], "nextCursor": "more"}));
            }
            "tools/list" => answer("", json!({"tools": [{"name": "search"}]})),
            "tools/call" => answer("", json!({"content": []})),
            "GET" | "DELETE" => socket.respond(405, "", ""),
            _ => socket.respond(202, "", ""),
        }
    })
}

fn on_call(script: impl Fn(&Heard, &Socket) + Send + Sync + 'static) -> Streaming {
    scripted(move |heard, socket| (heard.kind() == "tools/call").then(|| script(heard, socket)).is_some())
}

fn assert_every_session_was_deleted(server: &Streaming, opened: usize) {
    let deleted: BTreeSet<_> =
        server.heard("DELETE").iter().map(|heard| heard.header("mcp-session-id").to_owned()).collect();
    assert_eq!((server.heard("initialize").len(), deleted), (opened, (0..opened).map(|n| format!("s{n}")).collect()));
}

#[test]
fn the_gateway_is_detected_and_called_in_every_dialect() {
    let _cores = alone();
    let fixture = Served::start("fixture");
    let gateway = Served::start(&format!("gateway --fixture {}", fixture.url));
    for (place, transport, revision, sessions) in [
        ("http", "http", "2026-07-28", "stateless"),
        ("http --mcp-protocol-version 2025-03-26", "http", "2025-03-26", "16 pooled"),
        ("http --mcp-protocol-version 2025-11-25 --mcp-sessions per-call", "http", "2025-11-25", "per call"),
        ("sse --mcp-sessions 2 --connections 1", "sse", "2025-11-25", "2 pooled"),
        ("sse --mcp-transport sse --mcp-sessions per-call", "sse", "2025-11-25", "per call"),
    ] {
        let call = r#"--mcp-tool web_search --mcp-args {"query":"x"} --expect-body Snippet"#;
        let report = loadline(&format!("run {}/mcp/{place} {call} {FOUR_CALLS}", gateway.url)).exits(0).report();
        assert_eq!(counts(&report), [4, 4, 0, 0]);
        assert_eq!(
            report["settings"]["mcp"],
            json!([{"transport": transport, "revision": revision, "sessions": sessions}])
        );
    }
    for place in ["http", "http --mcp-protocol-version 2025-11-25", "sse"] {
        let ended = loadline(&format!("run {}/mcp/{place} --mcp --idle --rate 5 --duration 2s", gateway.url));
        assert_eq!(counts(&ended.exits(0).says("Passed: 5 sessions").report()), [5, 5, 0, 0]);
    }
    loadline(&format!("probe {}/mcp/sse --mcp", gateway.url)).exits(0).says("fetch_url(url, js_render?)");
    loadline(&format!("probe {}/mcp/http --mcp-tool web_search", gateway.url)).exits(4).says("tool_error");
    loadline(&format!("probe {}/api/v1/healthz --mcp", gateway.url)).exits(1).says("cannot speak MCP");
}

#[test]
fn the_example_runs() {
    let _cores = alone();
    let fixture = Served::start("fixture");
    let gateway = Served::start(&format!("gateway --fixture {}", fixture.url));
    let mut command = Command::new(BINARY);
    command.args(["run", concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/mcp.yaml"), "--scenario=all"]);
    let ended = Running::spawn(command.args(["--rate=4", "--duration=2s"]).env("GATEWAY", &gateway.url)).wait();
    assert_eq!(ended.exits(0).says("Passed: 4/s").says("Passed: 4 sessions").runs().len(), 2);
}

#[test]
fn failures_behind_a_200_have_their_own_classes_for_each_tool() {
    let _cores = alone();
    let server = on_call(|heard, socket| {
        let error = json!({"id": null, "error": {"code": -32603, "message": "private words"}}).to_string();
        let text = json!([{"type": "text", "text": "private words"}]);
        match heard.body["params"]["arguments"]["fail"].as_str().unwrap() {
            "tool_error" => socket.respond(200, JSON, &reply(heard, json!({"content": text, "isError": true}))),
            "jsonrpc_error" => socket.respond(200, JSON, &error),
            "input_required" => socket.respond(200, JSON, &reply(heard, json!({"resultType": "input_required"}))),
            "invalid_reply" => socket.respond(200, JSON, r#"{"id":0,"result":{}}"#),
            _ => {
                socket.stream("data: {\"id\":0,\"result\":{}}\n\n");
                socket.close();
            }
        }
    });
    let classes = ["tool_error", "jsonrpc_error", "input_required", "invalid_reply", "stream_ended_early"];
    let operation =
        |class| (class, json!({"mcp": {"url": server.url, "tool": "search", "arguments": {"fail": class}}}));
    let plan = json!({"operations": Value::from_iter(classes.map(operation))}).to_string();
    let ended = with_plan("run --rate 10 --duration 1s", &plan).exits(4);
    let report = ended.report();
    for (operation, class) in report["phases"][0]["operations"].as_array().unwrap().iter().zip(classes) {
        assert_eq!(operation["errors"], json!({class: 2}));
    }
    assert_eq!((counts(&report), server.heard("server/discover").len()), ([10, 0, 10, 0], 1));
    for file in ["report.json", "summary.md", "report.html", "samples.csv"] {
        assert!(!ended.file(file).contains("private words"), "{file}");
    }
}

#[test]
fn sessions_are_opened_by_policy_and_all_deleted() {
    let _cores = alone();
    for (policy, opened) in [("3", 1 + 3), ("per-call", 1 + 4)] {
        let server = scripted(|_, _| false);
        loadline(&format!("run {} --mcp-tool search --mcp-sessions {policy} {FOUR_CALLS}", server.url)).exits(0);
        assert_every_session_was_deleted(&server, opened);
        let calls = server.heard("tools/call");
        assert_eq!((calls.len(), calls[0].header("mcp-protocol-version")), (4, "2025-06-18"));
    }
}

#[test]
fn sessions_are_deleted_after_an_interruption() {
    for policy in ["2", "per-call"] {
        let server = on_call(|_, _| {});
        let flags = format!("--mcp-tool search --mcp-sessions {policy} --rate 5 --duration 10m --timeout 10m");
        let running = Running::start(&format!("run {} {flags}", server.url));
        wait_until("calls are hanging", || server.heard("tools/call").len() > 2);
        running.signal(Signal::INT);
        running.wait().exits(130);
        assert_every_session_was_deleted(&server, server.heard("initialize").len());
    }
}

#[test]
fn a_lost_session_is_counted_and_opened_anew() {
    let _cores = alone();
    let server = scripted(|heard, socket| {
        let is_forgotten = heard.kind() == "tools/call" && heard.header("mcp-session-id") == "s1";
        is_forgotten.then(|| socket.respond(404, "", "gone")).is_some()
    });
    let words = format!("run {} --mcp-tool search --mcp-sessions 1 --rate 2 --duration 2s --threads 1", server.url);
    assert_eq!(loadline(&words).exits(4).report()["errors"], json!({"session_lost": 1, "total": 1}));
    assert!(server.heard("initialize").iter().all(|heard| heard.header("mcp-session-id").is_empty()));
    assert_eq!(server.heard("tools/call")[3].header("mcp-session-id"), "s2");
}

#[test]
fn a_call_that_times_out_is_cancelled() {
    let server = on_call(|_, _| {});
    loadline(&format!("probe {} --mcp-tool search --mcp-sessions 1 --timeout 2s", server.url)).exits(4).says("timeout");
    let cancelled = &server.heard("notifications/cancelled")[0].body["params"]["requestId"];
    assert_eq!(*cancelled, server.heard("tools/call")[0].body["id"]);
}

#[test]
fn a_ping_is_answered_on_either_stream_and_never_taken_for_the_reply() {
    for on_get in [false, true] {
        let (listener, pending) = (Mutex::new(None::<Socket>), Mutex::new(None::<(Heard, Socket)>));
        let server = scripted(move |heard, socket| {
            match heard.kind() {
                "GET" => listener.lock().unwrap().insert(socket.clone()).stream(""),
                "tools/call" => {
                    *pending.lock().unwrap() = Some((heard.clone(), socket.clone()));
                    socket.stream("");
                    let way = if on_get { listener.lock().unwrap().clone().unwrap() } else { socket.clone() };
                    way.write(&format!("data:{}\n\n", json!({"id": heard.body["id"], "method": "ping"})));
                }
                "POST" => {
                    let (call, waiting) = pending.lock().unwrap().take().unwrap();
                    assert_eq!(heard.body.to_string(), reply(&call, json!({})));
                    waiting.write(&format!("data: {}\r\n\r\n", reply(&call, json!({"said": "pong"}))));
                    return false;
                }
                _ => return false,
            }
            true
        });
        loadline(&format!("probe {} --mcp-tool search --mcp-sessions 1 --expect-body pong", server.url)).exits(0);
    }
}

#[test]
fn a_stream_that_the_server_ends_on_purpose_is_resumed() {
    let call = Mutex::new(None);
    let server = scripted(move |heard, socket| {
        match (heard.kind(), heard.header("last-event-id")) {
            ("tools/call", _) => {
                *call.lock().unwrap() = Some(reply(heard, json!({})));
                socket.stream("id: e1\nretry: 10\ndata:\n\n");
            }
            ("GET", "e1") => socket.stream(&format!("data: {}\n\n", call.lock().unwrap().take().unwrap())),
            _ => return false,
        }
        socket.close();
        true
    });
    loadline(&format!("probe {} --mcp-tool search --mcp-sessions 1", server.url)).exits(0);
}

#[test]
fn stateless_calls_repeat_marked_arguments_in_headers_and_results_feed_later_steps() {
    let server = Streaming::start(|heard, socket| {
        let marked = |name| json!({"x-mcp-header": name});
        let schema = json!({"properties": {"n": marked("N"), "no": marked("No"), "at": {"properties": {"city": marked("City")}}}});
        let result = match heard.kind() {
            "server/discover" => json!({"supportedVersions": ["2026-07-28"]}),
            "tools/list" => json!({"tools": [{"name": "search", "inputSchema": schema}]}),
            _ => json!({"structuredContent": {"city": "Malmö"}}),
        };
        socket.respond(200, JSON, &reply(heard, result));
    });
    let plan = r#"
operations:
  twice:
    steps:
      - mcp: {url: "URL", tool: search}
        capture: {city: $.structuredContent.city}
      - mcp: {url: "URL", tool: search, arguments: {n: "{{ sequence(7) }}", "no": null, at: {city: "{{ city }}"}}}
        check: {json: {$.structuredContent.city: Malmö}}
"#;
    with_plan("probe", &plan.replace("URL", &server.url)).exits(0);
    let call = &server.heard("tools/call")[1];
    let headers =
        ["mcp-method", "mcp-name", "mcp-param-n", "mcp-param-no", "mcp-param-city"].map(|name| call.header(name));
    assert_eq!(headers, ["tools/call", "search", "7", "", "=?base64?TWFsbcO2?="]);
    assert_eq!(call.body["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
}

#[test]
fn a_legacy_endpoint_on_another_origin_is_refused() {
    let other = scripted(|_, _| false);
    let endpoint = format!("event: endpoint\ndata: {}\n\n", other.url);
    let server = Streaming::start(move |_, socket| socket.stream(&endpoint));
    loadline(&format!("probe {} --mcp", server.url)).exits(1).says("another origin");
    assert!(other.heard("initialize").is_empty());
}

#[test]
fn what_a_server_cannot_do_is_refused_before_any_load() {
    let server = scripted(|_, _| false);
    for (flags, code, why) in [
        ("--mcp-tool serach", 2, "did you mean `search`?"),
        ("--mcp --idle", 2, "no GET stream"),
        ("--mcp-protocol-version 2025-11-25", 1, "it speaks revision 2025-06-18"),
        ("--mcp-protocol-version 2025", 2, "the known revisions are"),
        ("--mcp-tool search --mcp-args [1]", 2, "a JSON object"),
        ("--mcp-tool search --mcp-args {query:x}", 2, "single quotes"),
        ("--mcp-tool search -d x", 2, "do not apply to MCP"),
        ("--mcp-transport stdio", 2, "that of a URL is http or sse"),
        ("--mcp-command cat", 2, "not both"),
    ] {
        loadline(&format!("run {} {flags}", server.url)).exits(code).says(why);
    }
    assert!(server.heard("tools/call").is_empty());
    assert_every_session_was_deleted(&server, 3);
}
