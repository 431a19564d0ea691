//! MCP servers that Loadline starts.

use std::{fs, process::Command};

use rustix::process::Signal;
use serde_json::json;

use crate::command::*;

/// It logs on both streams, dies of a request that it does not know, and leaves a child that ignores SIGTERM.
const SERVER: &str = r#"
(trap '' TERM; exec sleep 120) >/dev/null &
echo $$ $! >>pids
echo starting; echo starting >&2
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25"}' ;;
    *tools/list*) result='{"tools":[{"name":"work"},{"name":"crash"}]}' ;;
    *'"work"'*) result='{"content":[]}' ;;
    *notifications*) continue ;;
    *) exit 1 ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done
"#;

fn start(script: &str, words: &str) -> Running {
    let mut command = Command::new(BINARY);
    command.args(words.split(' ')).args(["--mcp-command", r#"sh -c 'eval "$SCRIPT"'"#]).env("SCRIPT", script);
    Running::spawn(&mut command)
}

fn assert_nothing_is_left(ended: &Ended) {
    for pid in fs::read_to_string(ended.directory.path().join("pids")).expect("it has started").split_whitespace() {
        // An orphan stays a zombie where the first process reaps none.
        let is_running = || match fs::read_to_string(format!("/proc/{pid}/stat")) {
            Ok(stat) => !stat.contains(") Z "),
            Err(_) => Command::new("sh").args(["-c", "kill -0 $0", pid]).output().expect("sh runs").status.success(),
        };
        let start = std::time::Instant::now();
        wait_until("the server's processes have gone", || !is_running());
        assert!(start.elapsed().as_secs() < 60, "process {pid} was left to end by itself");
    }
}

#[test]
fn a_command_is_started_observed_and_ended() {
    let _cores = alone();
    let ended = start(SERVER, "run --mcp-tool work --mcp-args {\n} --rate 10 --duration 1s").wait().exits(0);
    let report = ended.report();
    assert_eq!((counts(&report), &report["settings"]["mcp"][0]["transport"]), ([10, 10, 0, 0], &json!("stdio")));
    assert_eq!(report["phases"][0]["components"]["target"].is_object(), cfg!(target_os = "linux"));
    assert_nothing_is_left(&ended);
}

#[test]
fn its_processes_end_on_every_way_out() {
    assert_nothing_is_left(&start(SERVER, "run --mcp-tool wrok").wait().exits(2).says("did you mean `work`?"));
    assert_nothing_is_left(&start(SERVER, "probe --mcp-tool crash").wait().exits(4).says("server_exited"));
    assert_nothing_is_left(&start(SERVER, "run --mcp-tool work --output /dev/null/x").wait().exits(1));
    let deaf = "echo $$ >>pids; exec sleep 120";
    for (script, words, sign) in [
        (SERVER, "run --mcp-tool work --rate 5 --duration 10m", "loadline-results"),
        (deaf, "run --timeout 10m", "pids"),
        (deaf, "probe --timeout 10m", "pids"),
    ] {
        let running = start(script, words);
        wait_until("it has begun", || running.directory().join(sign).exists());
        running.signal(Signal::INT);
        assert_nothing_is_left(&running.wait().exits(130));
    }
}

#[test]
fn a_command_that_does_not_serve_is_explained() {
    start("echo No module named mcp >&2", "probe").wait().exits(1).says("No module named mcp");
    loadline("probe --mcp-command ./absent").exits(1).says("cannot be started");
    start(SERVER, "run --idle").wait().exits(2).says("one session");
    start(SERVER, "run --mcp-sessions per-call").wait().exits(2).says("one process");
}
