//! A fresh database, a receiver, and scheduler processes that can be signalled.

use std::{
    env,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{self, Child, Command, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::to_bytes,
    extract::{Path, Request, State},
    routing::post,
};
use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use loadline_lab::Role;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::client::{Reply, mock, open_at, until};

/// With this set, the test binary is a scheduler: any one test will do as its entry point.
const WORDS: &str = "LOADLINE_TEST_SCHEDULER";
const ENTRY: &str = "scheduler::api::sqlite::a_job_lives_and_dies";

#[derive(Debug, Clone)]
pub struct Callback {
    pub headers: HeaderMap,
    pub body: String,
    pub arrived: Instant,
    pub answered: Option<Instant>,
}

impl Callback {
    pub fn header(&self, name: &str) -> &str {
        self.headers[format!("x-cronlite-{name}")].to_str().unwrap()
    }

    pub fn field(&self, name: &str) -> String {
        serde_json::from_str::<Value>(&self.body).unwrap()[name].as_str().unwrap().into()
    }

    pub fn is_signed(&self) -> bool {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(b"s3cret").unwrap().chain_update(&self.body);
        mac.verify_slice(&hex::decode(self.header("signature")).unwrap()).is_ok()
    }
}

type Log = Arc<Mutex<Vec<Callback>>>;

/// `script` has one `STATUS` or `STATUS@MILLISECONDS` for each callback of an execution; the last one repeats.
async fn receive(State(log): State<Log>, Path(script): Path<String>, request: Request) -> (StatusCode, HeaderMap) {
    let (arrived, (head, body)) = (Instant::now(), request.into_parts());
    let body = String::from_utf8(to_bytes(body, 4096).await.unwrap().into()).unwrap();
    let callback = Callback { headers: head.headers, body, arrived, answered: None };
    let (index, earlier) = {
        let mut log = log.lock().unwrap();
        let earlier = log.iter().filter(|seen| seen.header("execution-id") == callback.header("execution-id")).count();
        log.push(callback);
        (log.len() - 1, earlier)
    };
    let step = script.split(',').take(earlier + 1).last().unwrap();
    let (status, delay) = step.split_once('@').unwrap_or((step, "0"));
    sleep(Duration::from_millis(delay.parse().unwrap())).await;
    log.lock().unwrap()[index].answered = Some(Instant::now());
    (status.parse().unwrap(), HeaderMap::from_iter([(http::header::LOCATION, "/204".parse().unwrap())]))
}

pub struct Rig {
    pub database: String,
    pub receiver: String,
    log: Log,
    _directory: TempDir,
}

async fn connect(url: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await.unwrap()
}

impl Rig {
    pub fn run(postgres: Option<String>, test: impl AsyncFnOnce(Self)) {
        if let Ok(words) = env::var(WORDS) {
            loadline_lab::serve(Role::parse(&words.split_whitespace().collect::<Vec<_>>()).unwrap()).unwrap();
            process::exit(0);
        }
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (directory, log) = (TempDir::new().unwrap(), Log::default());
            let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
            let database = match &postgres {
                Some(server) => {
                    connect(server).await.execute(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).await.unwrap();
                    let mut url = url::Url::parse(server).unwrap();
                    url.query_pairs_mut()
                        .append_pair("options", &format!("--search_path={schema}"))
                        .finish()
                        .to_string()
                }
                None => format!("sqlite://{}/scheduler.db?mode=rwc", directory.path().display()),
            };
            let receiver = mock(Router::new().route("/{script}", post(receive)).with_state(log.clone())).await;
            test(Self { database, receiver, log, _directory: directory }).await;
            if let Some(server) = &postgres {
                connect(server).await.execute(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE"))).await.unwrap();
            }
        });
    }

    pub fn start(&self, flags: &str) -> Instance {
        let words = format!("scheduler --exit-on-stdin-close --database-url {} {flags}", self.database);
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", ENTRY, "--nocapture"])
            .env_clear()
            .envs([(WORDS, &*words), ("HTTP_ADDR", "127.0.0.1:0"), ("API_KEY", "key"), ("TICK_INTERVAL", "50ms")])
            .envs([("LEADER_RETRY_INTERVAL", "100ms"), ("LEADER_HEARTBEAT_INTERVAL", "300ms")])
            .envs([("RECONCILE_INTERVAL", "100ms"), ("RECONCILE_REQUEUE_THRESHOLD", "2s")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut child = child.unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| line.split_once("listening on http://")?.1.parse().ok());
        Instance { child, address: address.expect("the scheduler did not start") }
    }

    pub fn callbacks(&self) -> Vec<Callback> {
        self.log.lock().unwrap().clone()
    }

    pub fn callbacks_of(&self, execution: &str) -> Vec<Callback> {
        self.callbacks().into_iter().filter(|callback| callback.field("execution_id") == execution).collect()
    }

    pub async fn await_callbacks(&self, execution: &str, count: usize) -> Vec<Callback> {
        until(async || self.callbacks_of(execution).len() >= count).await;
        self.callbacks_of(execution)
    }

    /// Creates a job that is never due, whose callbacks get the replies of `script`.
    pub async fn job(&self, instance: &Instance, script: &str) -> String {
        let fields = json!({"name": "demo", "cron_expression": "0 0 29 2 *", "timezone": "UTC",
            "webhook_url": format!("{}/{script}", self.receiver), "webhook_secret": "s3cret"});
        created(instance.call("POST", "/jobs", fields).await)
    }

    /// Triggers a new job once, and gives the execution.
    pub async fn fire(&self, instance: &Instance, script: &str) -> String {
        instance.trigger(&self.job(instance, script).await).await
    }

    /// Gives a job three overdue fires: on the first of January of this year and the two before.
    pub async fn backdate(&self, job: &str) -> [String; 3] {
        let year: i32 = Timestamp::now().to_string()[..4].parse().unwrap();
        let first = format!("{}-01-01T00:00:00.000000Z", year - 2);
        self.sql(&format!(
            "UPDATE schedules SET cron_expression = '0 0 1 1 *' WHERE id = '{job}';
            UPDATE jobs SET next_fire_at = '{first}' WHERE id = '{job}'"
        ))
        .await;
        [2, 1, 0].map(|ago| format!("{}-01-01T00:00:00Z", year - ago))
    }

    /// The fires that have been stored, once the job has no overdue one and each of them has arrived.
    pub async fn fires(&self, job: &str) -> Vec<String> {
        let pending = format!("jobs WHERE id = '{job}' AND next_fire_at < '{:.6}'", Timestamp::now());
        until(async || self.count(&pending).await == 0).await;
        until(async || self.count(&format!("executions WHERE job_id = '{job}' AND status <> 'delivered'")).await == 0)
            .await;
        let callbacks = self.callbacks().into_iter().filter(|callback| callback.field("job_id") == job);
        let mut fires: Vec<_> = callbacks.map(|callback| callback.field("scheduled_at")).collect();
        fires.sort();
        fires
    }

    pub async fn sql(&self, sql: &str) -> AnyConnection {
        let mut connection = connect(&self.database).await;
        connection.execute(AssertSqlSafe(sql)).await.unwrap();
        connection
    }

    pub async fn count(&self, from: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {from}")));
        query.fetch_one(&mut connect(&self.database).await).await.unwrap()
    }

    /// No one can write until the connection is closed.
    pub async fn outage(&self) -> AnyConnection {
        let postgres = "BEGIN; LOCK TABLE leader, executions IN EXCLUSIVE MODE";
        self.sql(if self.database.starts_with("sqlite") { "BEGIN IMMEDIATE" } else { postgres }).await
    }
}

pub fn created(reply: Reply) -> String {
    assert_eq!(reply.status, 201, "{}", reply.text);
    reply.json()["id"].as_str().unwrap().into()
}

pub struct Instance {
    pub child: Child,
    pub address: SocketAddr,
}

impl Instance {
    pub async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let request = http::Request::builder().method(method).uri(path).header("authorization", "Bearer key");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Reply::read(open_at(self.address, request, body).await).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call("GET", path, Value::Null).await
    }

    pub async fn post(&self, path: &str) -> Reply {
        self.call("POST", path, Value::Null).await
    }

    pub async fn trigger(&self, job: &str) -> String {
        created(self.post(&format!("/jobs/{job}/trigger")).await)
    }

    pub async fn status(&self, execution: &str) -> String {
        self.get(&format!("/executions/{execution}")).await.json()["status"].as_str().unwrap().into()
    }

    pub async fn await_status(&self, execution: &str, status: &str) {
        until(async || self.status(execution).await == status).await;
    }

    pub async fn metric(&self, series: &str) -> Option<u64> {
        let (text, prefix) = (self.get("/metrics").await.text, format!("cronlite_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    pub async fn leads(&self) -> bool {
        self.metric("leader_is_leader").await.unwrap() == 1
    }

    pub async fn await_lead(&self) {
        until(async || self.leads().await).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

/// With SIGKILL.
impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
