//! `loadline audit` against the built-in scheduler, sound and with planted defects, and against other senders.

mod bad_input;
mod defects;
mod faults;
mod managed;
mod other_senders;
mod profiles;
mod sound;

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::command::{BINARY, Ended, Running, Served, wait_until};

const KEY: &str = "ec_s3cret-key";
const BACKOFF: &str = "1500ms,300ms";

struct Scheduler {
    served: Served,
    _data: TempDir,
}

impl Scheduler {
    fn start(words: &str) -> Self {
        let data = TempDir::new().expect("a temporary directory");
        let file = format!("--database-url {}/scheduler.db", data.path().display());
        let database = if words.contains("--database-url") { "" } else { &file };
        Self {
            served: Served::start(&format!("scheduler --api-key {KEY} --backoff {BACKOFF} {database} {words}")),
            _data: data,
        }
    }

    fn begin(&self, words: &str) -> Running {
        let settle = if words.contains("--settle") { "" } else { "--settle 0" };
        begin(&format!("cronlite --base-url {} {settle} {words}", self.served.url), &[("CRONLITE_API_KEY", KEY)])
    }

    fn audit(&self, words: &str) -> Ended {
        self.begin(words).wait()
    }

    fn has_jobs(&self) -> bool {
        let mut probe = Command::new(BINARY);
        probe.args(["probe", &format!("{}/jobs", self.served.url), "-H", &format!("authorization: Bearer {KEY}")]);
        // A scheduler with a rate limit may have none of it left.
        let mut listed = None;
        wait_until("the jobs are listed", || listed.insert(Running::spawn(&mut probe).wait()).code == Some(0));
        listed.is_some_and(|listed| listed.stdout.contains("loadline-"))
    }
}

/// Starts an audit that sees no variable but `variables`.
fn begin(words: &str, variables: &[(&str, &str)]) -> Running {
    let mut command = Command::new(BINARY);
    Running::spawn(command.arg("audit").args(words.split_whitespace()).env_clear().envs(variables.iter().copied()))
}

fn output(ended: &Ended, name: &str) -> String {
    fs::read_to_string(ended.directory.path().join("benchmark-output").join(name)).expect("the audit wrote this file")
}

fn record(ended: &Ended) -> Value {
    serde_json::from_str(&output(ended, "benchmark-results.json")).expect("the record is JSON")
}

fn items(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

fn texts<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().map(|item| item[field].as_str().expect("text")).collect()
}

/// The codes of the findings in one scenario.
fn codes<'a>(record: &'a Value, scenario: &str) -> BTreeSet<&'a str> {
    let own = items(&record["findings"]).iter().filter(|finding| finding["scenario"] == scenario);
    own.map(|finding| finding["code"].as_str().expect("a code")).collect()
}

fn postgres_url() -> String {
    std::env::var("LOADLINE_TEST_POSTGRES_URL").expect("LOADLINE_TEST_POSTGRES_URL names a PostgreSQL for tests")
}
