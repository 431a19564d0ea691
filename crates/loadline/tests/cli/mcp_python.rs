//! MCP against the official Python SDK, over every transport.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::json;

use crate::command::*;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

fn every_transport(major: u32, newest: &str) {
    let _cores = alone();
    let python = format!("{CRATE}/../../target/python/mcp{major}/bin/python");
    let script = format!("{CRATE}/tests/peers/mcp_server.py");
    let serve = |transport: &str| {
        let mut command = Command::new(&python);
        let command = command.args([script.as_str(), transport]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect(".ci/python has made the environment");
        let mut url = String::new();
        BufReader::new(child.stdout.as_mut().expect("a pipe")).read_line(&mut url).expect("its URL");
        Served { child, url: url.trim().to_owned() }
    };
    let (http, sse) = (serve("http"), serve("sse"));
    let stdio = format!("--mcp-command='{python}' '{script}' stdio");
    for (transport, target, revision) in
        [("http", &http.url, newest), ("sse", &sse.url, "2025-11-25"), ("stdio", &stdio, newest)]
    {
        let run = |words: &str| {
            Running::spawn(Command::new(BINARY).args(words.split_whitespace()).args([target, "--timeout=60s"])).wait()
        };
        let echo = r#"--mcp-tool echo --mcp-args {"text":"héllo"} --expect-body llo"#;
        let report = run(&format!("run {echo} --rate 5 --duration 1s")).exits(0).report();
        let found = &report["settings"]["mcp"][0];
        assert_eq!((&found["transport"], &found["revision"]), (&json!(transport), &json!(revision)));
        assert_eq!(counts(&report), [5, 5, 0, 0]);
        run("probe --mcp-tool fail").exits(4).says("FAILED, tool_error");
        run("probe --mcp-resource notes://all/seven").exits(0).says("The note called seven").says("Prompts: greet");
        run("probe --mcp-resource notes://none").exits(4).says("FAILED, jsonrpc_error");
        let greet = r#"run --mcp-prompt greet --mcp-args {"name":"Zoë"} --expect-body hello --rate 5 --duration 1s"#;
        assert_eq!(counts(&run(greet).exits(0).report()), [5, 5, 0, 0]);
        run("run --mcp-prompt gret").exits(2).says("`greet`");

        let ping = "probe --mcp-tool ping --expect-body answered --mcp-protocol-version 2025-06-18";
        run(ping).exits(0);
        if transport != "stdio" {
            run(&format!("{ping} --mcp-sessions per-call")).exits(0);
            assert_eq!(counts(&run("run --mcp --idle --rate 5 --duration 3s").exits(0).report()), [5, 5, 0, 0]);
        }
    }
}

#[test]
#[ignore = "needs Python and the environments that .ci/python makes"]
fn version_1() {
    every_transport(1, "2025-11-25");
}

#[test]
#[ignore = "needs Python and the environments that .ci/python makes"]
fn version_2() {
    every_transport(2, "2026-07-28");
}
