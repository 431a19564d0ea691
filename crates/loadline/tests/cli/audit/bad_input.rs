//! What is not the sender's fault is named for what it is, and never reported as a lost delivery.

use tokio::net::TcpSocket;

use super::*;
use crate::{
    command::loadline,
    stub::{Stub, response},
};

#[track_caller]
fn is_named(ended: Ended, code: i32, cause: &str) {
    let record = record(&ended.exits(code).says(cause));
    assert!(items(&record["findings"]).is_empty() && !record.to_string().contains("s3cret"), "{record:#}");
}

/// A loopback port of ours on which nothing listens.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().expect("a socket");
    socket.bind(([127, 0, 0, 1], 0).into()).expect("a loopback port");
    let address = socket.local_addr().expect("its address").to_string();
    (socket, address)
}

#[test]
fn a_wrong_key_and_an_absent_sender() {
    is_named(Scheduler::start("").audit("--api-key wrong-s3cret"), 1, "the sender refused the API key");
    let (_held, closed) = closed_port();
    is_named(begin(&format!("cronlite --base-url {closed} --api-key s3cret"), &[]).wait(), 1, "check --base-url");
}

#[test]
fn a_refused_webhook_url_whose_error_repeats_the_secrets() {
    let sender = Stub::start(|_, request| match request.split_once("\r\n\r\n") {
        Some((head, body)) if head.starts_with("POST") => {
            response(422, "", &format!("key s3cret-key, {}", &body[150..]))
        }
        _ => response(200, "", "{}"),
    });
    let words = format!("cronlite --base-url {} --api-key s3cret-key --webhook-secret s3cret-hook", sender.url);
    is_named(begin(&words, &[]).wait(), 1, "refused the webhook URL");
}

#[test]
fn an_unreachable_receiver() {
    let (scheduler, (_held, closed)) = (Scheduler::start(""), closed_port());
    let flags = format!("--receiver-addr 127.0.0.1:0 --receiver-public-url http://{closed} --timeout 2s");
    is_named(scheduler.audit(&flags), 1, "the receiver is unreachable");
    assert!(!scheduler.has_jobs());
}

#[test]
fn a_rate_limit_gives_no_delivery_capacity() {
    let ended = Scheduler::start("--rate-limit 10").audit("--scenario capacity --allow-disruptive");
    assert_eq!(record(&ended.exits(5).says("own rate limit"))["observations"]["capacity"], Value::Null);
}

#[test]
fn the_senders_own_rate_limit() {
    let scheduler = Scheduler::start("--rate-limit 10");
    is_named(scheduler.audit("--scenario concurrent --concurrency 50 --sample-count 50"), 5, "own rate limit");
    assert!(!scheduler.has_jobs());
}

#[test]
fn a_missing_database_skips_the_scenarios() {
    let (scheduler, (_held, closed)) = (Scheduler::start(""), closed_port());
    let ended = scheduler.audit(&format!("--diagnostic --database-url postgres://me:s3cret@{closed}/jobs"));
    is_named(ended, 5, "skipped: PostgreSQL cannot be reached");
}

#[test]
fn unsafe_or_senseless_flags_send_nothing() {
    let sender = Stub::always(200, "{}");
    let cases = [
        ("--api-key k --scenario load", "--allow-disruptive"),
        ("--api-key k --scenario all", "--allow-disruptive"),
        ("--api-key k --scenario smok", "smoke"),
        ("--api-key k --sample-count 0", "--sample-count"),
        ("--api-key k --concurrency 1,10001", "--concurrency"),
        ("--api-key k --timeout 5", "with a unit"),
        ("--api-key k --diagnostic", "--database-url"),
        ("--api-key k --diagnostic --database-url jobs.db", "postgres://"),
        ("--api-key k --min-load-throughput 5", "`load`"),
        ("--api-key k --webhook-secret=", "--webhook-secret"),
        ("", "CRONLITE_API_KEY"),
    ];
    for (flags, remedy) in cases {
        begin(&format!("cronlite --base-url {} {flags}", sender.url), &[]).wait().exits(2).says(remedy);
    }
    begin("cronlit", &[]).wait().exits(2).says("cronlite");
    assert_eq!(sender.requests(), [""; 0]);
}

#[test]
fn a_url_is_no_sender_and_a_built_in_one_can_be_copied() {
    loadline("audit http://127.0.0.1:1").exits(2).says("--base-url");
    let written = loadline("init cronlite --output own.yaml").exits(0).says("loadline audit own.yaml");
    let copy = written.directory.path().join("own.yaml");
    loadline_plan::sender::SenderFile::load(copy.to_str().unwrap()).unwrap();
}
