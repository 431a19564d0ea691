use std::{fs, path::Path};

use axum::{
    Router,
    response::{Html, Redirect},
    routing,
};
use futures_util::future::join_all;
use http::StatusCode;
use loadline_lab::{Running, SCRIPT_MARKER, TEXT_MARKER};
use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{Tripwire, get, mock, post, start, until};

async fn extract(worker: &Running, url: &str, js_render: bool) -> Result<String, String> {
    let reply = post(worker, "/extract", json!({"url": url, "js_render": js_render})).await;
    assert_eq!(reply.status, 200);
    let reply = reply.json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    if reply["success"] == true { Ok(text(&reply["markdown"])) } else { Err(text(&reply["error"])) }
}

#[tokio::test]
async fn without_a_renderer_no_script_runs() {
    let fixture = start("fixture");
    let worker = start(&format!("worker --fixture {} --renderer none", fixture.url()));
    assert_eq!(get(&worker, "/healthz").await.json()["renderer"], false);
    let page = format!("{}/site/small-js", fixture.url());
    assert_eq!(extract(&worker, &page, false).await, Ok("Loading".into()));
    assert_eq!(extract(&worker, &page, true).await, Err("no renderer".into()));
    for body in [json!({}), json!({"url": "x".repeat(33_000)})] {
        let reply = post(&worker, "/extract", body).await;
        assert_eq!((reply.status, &reply.json()["error"]), (400, &json!("invalid request")));
    }
}

#[tokio::test]
async fn failures_are_named_and_nothing_leaves_the_fixture() {
    let elsewhere = Tripwire::new();
    let site = Router::new()
        .route("/page", routing::get("text"))
        .route("/moved", routing::get(Redirect::to("page")))
        .route("/away", routing::get(Redirect::to(&elsewhere.url())))
        .route("/loop", routing::get(Redirect::to("/loop")))
        .route("/busy", routing::get(StatusCode::TOO_MANY_REQUESTS))
        .route("/broken", routing::get(StatusCode::BAD_GATEWAY))
        .route("/empty", routing::get(""))
        .route("/huge", routing::get("x".repeat(9 << 20)));
    let site = mock(site).await;
    let worker = start(&format!("worker --fixture {site} --renderer echo"));
    assert_eq!(extract(&worker, &format!("{site}/moved"), false).await, Ok("text".into()));
    assert_eq!(extract(&worker, &format!("{site}/moved"), true).await, Ok(format!("{site}/page")));
    assert_eq!(extract(&worker, &format!("{site}/empty"), false).await, Err("extraction_failed".into()));
    for js_render in [false, true] {
        assert_eq!(extract(&worker, &elsewhere.url(), js_render).await, Err("forbidden".into()));
        for (path, error) in [
            ("away", "forbidden"),
            ("loop", "upstream_error"),
            ("busy", "rate_limited"),
            ("broken", "upstream_error"),
            ("missing", "not_found"),
            ("huge", "extraction_failed"),
        ] {
            assert_eq!(extract(&worker, &format!("{site}/{path}"), js_render).await, Err(error.into()), "{path}");
        }
    }
    assert!(!elsewhere.tripped());
}

/// A worker whose renderer is a shell script. The script's `$0` is a scratch directory, and `$1` the URL.
struct Scripted {
    worker: Running,
    page: String,
    scratch: TempDir,
    _fixture: Running,
}

/// Leaves a child running, and on Linux another in a session of its own, then notes its directory and their ids.
const LITTER: &str = if cfg!(target_os = "linux") {
    r#"sleep 60 & a=$!; setsid sleep 60 & echo "$HOME" $$ $a $! > "$0/new"; mv "$0/new" "$0/litter";"#
} else {
    r#"sleep 60 & echo "$HOME" $$ $! > "$0/new"; mv "$0/new" "$0/litter";"#
};

impl Scripted {
    fn new(script: &str, flags: &[&str]) -> Self {
        let (fixture, scratch) = (start("fixture"), TempDir::new().unwrap());
        let renderer = shlex::try_join(["sh", "-c", script, scratch.path().to_str().unwrap()]).unwrap();
        let words = ["worker", "--fixture", &fixture.url(), "--renderer", &renderer];
        let worker = Running::start(&[&words, flags].concat()).unwrap();
        Self { worker, page: format!("{}/site/small", fixture.url()), scratch, _fixture: fixture }
    }

    async fn render(&self) -> Result<String, String> {
        extract(&self.worker, &self.page, true).await
    }
}

/// `None` until the script has run. A process that was killed but not reaped still counts.
fn litter_remains(scratch: &TempDir) -> Option<bool> {
    let note = fs::read_to_string(scratch.path().join("litter")).ok()?;
    let mut words = note.split_whitespace();
    let home = Path::new(words.next().unwrap());
    Some(home.exists() || words.any(|id| test_kill_process(Pid::from_raw(id.parse().unwrap()).unwrap()).is_ok()))
}

#[tokio::test]
async fn the_url_is_one_argument_and_stays_text() {
    let scripted = Scripted::new(r#"printf '%s %s' $# "$1" > "$0/seen"; echo done"#, &[]);
    assert_eq!(get(&scripted.worker, "/healthz").await.json()["renderer"], true);
    let url = format!("{}?a=$(b);c&d=*", scripted.page);
    assert_eq!(extract(&scripted.worker, &url, true).await, Ok("done".into()));
    assert_eq!(fs::read_to_string(scripted.scratch.path().join("seen")).unwrap(), format!("1 {url}"));
}

#[tokio::test]
async fn renderers_take_turns() {
    let scripted =
        Scripted::new(r#"mkdir "$0/busy" && sleep 0.05 && rmdir "$0/busy" && echo ok"#, &["--concurrency=1"]);
    assert_eq!(join_all((0..4).map(|_| scripted.render())).await, vec![Ok("ok".into()); 4]);
}

#[tokio::test]
async fn a_renderer_leaves_nothing_however_it_ends() {
    for (ending, timeout, result) in [
        ("echo '<h1>Hi</h1>'", "30s", Ok("# Hi".into())),
        ("echo partial; exit 3", "30s", Err("extraction_failed".into())),
        ("yes", "30s", Err("extraction_failed".into())),
        ("wait", "3s", Err("timeout".into())),
    ] {
        let scripted = Scripted::new(&format!("{LITTER} {ending}"), &["--timeout", timeout]);
        assert_eq!(scripted.render().await, result);
        assert_eq!(litter_remains(&scripted.scratch), Some(false), "{ending}");
    }
}

#[tokio::test]
async fn a_renderer_leaves_nothing_when_its_client_hangs_up() {
    let scripted = Scripted::new(&format!("{LITTER} wait"), &["--timeout", "1h"]);
    tokio::select! {
        result = scripted.render() => panic!("{result:?}"),
        () = until(async || litter_remains(&scripted.scratch) == Some(true)) => {}
    }
    until(async || litter_remains(&scripted.scratch) == Some(false)).await;
}

#[tokio::test]
async fn a_renderer_leaves_nothing_when_the_worker_stops() {
    let scripted = Scripted::new(&format!("{LITTER} wait"), &[]);
    let body = json!({"url": scripted.page, "js_render": true}).to_string();
    let request = format!("POST /extract HTTP/1.1\r\nhost: worker\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let mut client = std::net::TcpStream::connect(scripted.worker.address()).unwrap();
    std::io::Write::write_all(&mut client, request.as_bytes()).unwrap();
    until(async || litter_remains(&scripted.scratch) == Some(true)).await;
    drop(scripted.worker);
    assert_eq!(litter_remains(&scripted.scratch), Some(false));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn chromium_runs_the_fixtures_scripts() {
    let fixture = start("fixture");
    let worker = start(&format!("worker --fixture {} --no-sandbox --timeout 2m", fixture.url()));
    let markdown = extract(&worker, &format!("{}/site/medium-js", fixture.url()), true).await.unwrap();
    assert!(markdown.starts_with(&format!("# {SCRIPT_MARKER}\n\n{TEXT_MARKER}")) && markdown.len() > 4096);
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn chromium_reaches_only_the_fixture() {
    let elsewhere = Tripwire::new();
    let site = Router::new()
        .route("/embeds", routing::get(Html(format!("<p>text</p><script src='{}'></script>", elsewhere.url()))))
        .route("/leaves", routing::get(Html(format!("<script>location = '{}'</script>", elsewhere.url()))));
    let site = mock(site).await;
    let worker = start(&format!("worker --fixture {site} --no-sandbox --timeout 2m"));
    assert_eq!(extract(&worker, &format!("{site}/embeds"), true).await, Ok("text".into()));
    assert_eq!(extract(&worker, &format!("{site}/leaves"), true).await, Err("extraction_failed".into()));
    assert!(!elsewhere.tripped());
}
