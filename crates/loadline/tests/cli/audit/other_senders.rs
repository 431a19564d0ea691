//! Senders that share nothing with the built-in scheduler.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Stdio},
    sync::Mutex,
};

use super::*;
use crate::{
    command::wait_until,
    stub::{Stub, response},
};

const SENDER: &str = r#"
targets: {api: "{{ params.base_url }}"}
trigger:
  http: {url: "{{ targets.api }}/send", json: {id: "{{ correlation_id }}", to: "{{ callback_url }}", n: "{{ sample }}"}}
callback: {execution_id: $.id, signature: none}
"#;

fn post(url: &str, body: &str) {
    let (address, path) = url.trim_start_matches("http://").split_once('/').expect("a path");
    let mut stream = TcpStream::connect(address).expect("the receiver listens");
    let head = format!("POST /{path} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}", body.len());
    write!(stream, "{head}\r\n\r\n{body}").and_then(|()| stream.read_to_end(&mut Vec::new())).expect("an answer");
}

#[test]
fn a_users_sender_that_calls_back_before_it_answers_and_loses_one() {
    let sender = Stub::start(|_, request| {
        let (body, event) = body(request);
        let url = event["to"].as_str().unwrap();
        match event["n"].as_u64() {
            Some(2) => {}
            Some(3) => [url, &url.replace("/hook/", "/stray")].into_iter().for_each(|url| post(url, body)),
            _ => post(url, body),
        }
        response(202, "", "")
    });
    let ended = audit(&sender, "", "--scenario smoke,retry,recurring --sample-count 4");
    let record = record(&ended.exits(1).says("3 of 4"));
    assert_eq!(texts(&record["scenarios"], "status"), ["failed", "skipped", "skipped"]);
    assert_eq!(texts(&record["findings"], "code"), ["lost_delivery"]);
    assert_eq!(record["findings"][0]["execution_id"], record["executions"][1]["correlation_id"]);
    assert_eq!(record["strays"]["counts"]["unknown_path"], 1);
}

/// Audits a sender whose file is `SENDER` and then `more`.
fn audit(sender: &Stub, more: &str, flags: &str) -> Ended {
    let directory = TempDir::new().expect("a temporary directory");
    let file = directory.path().join("mine.yaml");
    fs::write(&file, format!("{SENDER}{more}")).expect("a file");
    begin(&format!("{} --base-url {} --timeout 2s --settle 0 {flags}", file.display(), sender.url), &[]).wait()
}

fn body(request: &str) -> (&str, Value) {
    let body = request.split_once("\r\n\r\n").expect("a head").1;
    (body, serde_json::from_str(body).unwrap_or_default())
}

#[test]
fn a_trigger_whose_reply_was_lost_has_its_status_checked_once_it_is_delivered() {
    let sender = Stub::start(|_, request| {
        let (body, event) = body(request);
        let Some(url) = event["to"].as_str() else { return response(200, "", r#"{"state": "dead"}"#) };
        if event["n"] != 1 {
            post(url, body);
        }
        response([202, 409, 500][event["n"].as_u64().unwrap() as usize], "", "")
    });
    let status = "status:\n  one: {http: '{{ targets.api }}/{{ execution_id }}'}\n  \
                  fields: {status: $.state}\n  delivered: [sent]\n  failed: [dead]\n";
    let ended = audit(&sender, status, "--sample-count 2").exits(1).says("1 × http_409");
    let record = record(&ended);
    assert_eq!(codes(&record, "smoke"), ["status_contradicts_receiver"].into());
    assert_eq!(record["executions"][1]["status"]["text"], "dead");
}

#[test]
fn fires_that_cannot_be_listed_are_neither_unknown_nor_missed() {
    let job = Mutex::new(None);
    let sender = Stub::start(move |_, request| {
        let (body, event) = body(request);
        match event["to"].as_str() {
            Some(url) if request.starts_with("POST /jobs") => *job.lock().unwrap() = Some(url.to_owned()),
            Some(url) => post(url, body),
            None => {
                job.lock().unwrap().take().inspect(|url| post(url, r#"{"id": "a-fire"}"#));
                return response(503, "", "");
            }
        }
        response(202, "", "")
    });
    let more = r#"
recurring:
  every: 1s
  setup: {http: {url: "{{ targets.api }}/jobs", json: {to: "{{ callback_url }}"}}}
  stop: {http: "{{ targets.api }}/stop"}
status:
  list: {http: "{{ targets.api }}/fires"}
  items: $[*]
  fields: {id: $.id, status: $.state, scheduled_at: $.due}
  delivered: [sent]
  failed: [dead]
"#;
    let ended = audit(&sender, more, "--scenario recurring --sample-count 1").exits(1).says("could not be listed");
    let record = record(&ended);
    assert_eq!((codes(&record, "recurring"), &record["strays"]["counts"]["unlisted"]), ([].into(), &1.into()));
}

#[test]
fn a_captured_secret_that_is_unusable_is_named_and_hidden_and_its_job_deleted() {
    let manual = include_str!("../../../../../docs/senders.md");
    let blocks: Vec<_> = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let sender = Stub::start(|_, request| match request.split(' ').nth(1).unwrap() {
        "/endpoints" => response(201, "", r#"{"id": "one", "secret": "whsec_#s3cret"}"#),
        _ => response(204, "", ""),
    });
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("orders.yaml");
    fs::write(&file, blocks[..2].concat()).unwrap();
    let words = format!("{} --base-url {}", file.display(), sender.url);
    let ended = begin(&words, &[("ORDERS_API_KEY", "key")]).wait().exits(1).says("not base64");
    assert!(!record(&ended).to_string().contains("s3cret"));
    assert!(sender.requests()[1].starts_with("DELETE /endpoints/one "));
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs prometheus-alertmanager"]
fn alertmanager_passes_with_the_documented_configuration() {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [api, receiver] = listeners.map(|listener| listener.local_addr().unwrap().to_string());
    let manual = include_str!("../../../../../docs/senders.md");
    let configuration = manual.split("```yaml\n").find(|block| block.starts_with("route:")).unwrap();
    let configuration = configuration.split("```").next().unwrap().replace("127.0.0.1:9090", &receiver);
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("alertmanager.yml"), configuration).unwrap();
    let mut command = Command::new("prometheus-alertmanager");
    command.args(["--config.file=alertmanager.yml", "--storage.path=data", "--cluster.listen-address="]);
    command.arg(format!("--web.listen-address={api}")).current_dir(&directory).stderr(Stdio::null());
    let _alertmanager = Killed(command.spawn().unwrap());
    wait_until("Alertmanager listens", || TcpStream::connect(&api).is_ok());

    let flags = "--scenario baseline,smoke,concurrent,retry --concurrency 1,10";
    let ended = begin(&format!("alertmanager --base-url {api} --receiver-addr {receiver} {flags}"), &[]).wait();
    assert_eq!(texts(&record(&ended.exits(0).says("33 of 33, 3 retried"))["scenarios"], "status"), ["passed"; 4]);
}
