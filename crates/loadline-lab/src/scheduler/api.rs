//! CronLite's REST API: its routes, bodies and three shapes of error.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Query, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use http::{
    StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{
    Scheduler,
    intake::Intake,
    job::{Fields, Invalid, Job},
    metrics, new_id,
    store::{Execution, ExecutionFilter, JobFilter, NewExecution, Page, Store},
};
use crate::token_bucket::TokenBucket;

const MAX_REQUEST: usize = 64 << 10;

struct Api {
    scheduler: Arc<Scheduler>,
    intake: Intake,
    bucket: Option<Mutex<TokenBucket>>,
}

type Shared = State<Arc<Api>>;
type Reply<T = Json<Value>> = Result<T, Refusal>;

pub(super) fn router(scheduler: Arc<Scheduler>) -> Router {
    let bucket = |rate: u32| Mutex::new(TokenBucket::full(rate.into(), rate.into(), Instant::now()));
    let bucket = scheduler.args.rate_limit.map(bucket);
    let api = Arc::new(Api { intake: Intake::start(scheduler.clone()), bucket, scheduler });
    Router::new()
        .route("/jobs", post(create).get(list))
        .route("/jobs/{id}", get(show).patch(change).delete(delete))
        .route("/jobs/{id}/pause", post(pause))
        .route("/jobs/{id}/resume", post(resume))
        .route("/jobs/{id}/trigger", post(trigger))
        .route("/jobs/{id}/executions", get(executions))
        .route("/executions/{id}", get(execution))
        .route_layer(middleware::from_fn_with_state(api.clone(), admit))
        .route("/health", get(health))
        .route("/healthz", get(health))
        .route("/metrics", get(scrape))
        .fallback((StatusCode::NOT_FOUND, "404 page not found\n"))
        .layer(DefaultBodyLimit::max(MAX_REQUEST))
        .with_state(api)
}

enum Refusal {
    Flat(StatusCode, &'static str),
    Nested(StatusCode, &'static str, String),
    Plain(StatusCode, String),
}

impl Refusal {
    fn no_job() -> Self {
        Self::Nested(StatusCode::NOT_FOUND, "job_not_found", "job not found".into())
    }

    fn no_database() -> Self {
        Self::Plain(StatusCode::INTERNAL_SERVER_ERROR, "the database is unavailable".into())
    }
}

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        Self::Plain(StatusCode::INTERNAL_SERVER_ERROR, format!("the database failed: {error}"))
    }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        Self::Nested(StatusCode::UNPROCESSABLE_ENTITY, invalid.code, invalid.message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Flat(status, error) => (status, Json(json!({"error": error}))).into_response(),
            Self::Nested(status, code, message) => {
                (status, Json(json!({"error": {"code": code, "message": message}}))).into_response()
            }
            Self::Plain(status, text) => (status, text).into_response(),
        }
    }
}

impl Api {
    fn store(&self) -> &Store {
        &self.scheduler.store
    }

    async fn job(&self, id: &str) -> Reply<Job> {
        self.store().job(&parse_id(id)?).await?.ok_or_else(Refusal::no_job)
    }
}

fn parse_id(text: &str) -> Reply<String> {
    let id =
        Uuid::parse_str(text).map_err(|_| Refusal::Plain(StatusCode::BAD_REQUEST, "the id is not a UUID".into()))?;
    Ok(id.to_string())
}

fn parse_fields(body: &[u8]) -> Reply<Fields> {
    serde_json::from_slice(body).map_err(|error| Refusal::Plain(StatusCode::BAD_REQUEST, format!("bad JSON: {error}")))
}

/// To the microsecond, as the database keeps it.
fn now() -> Timestamp {
    let now = Timestamp::now();
    now.round(jiff::Unit::Microsecond).unwrap_or(now)
}

async fn admit(State(api): Shared, request: Request, next: Next) -> Reply<Response> {
    if let Some(bucket) = &api.bucket
        && !bucket.lock().unwrap_or_else(PoisonError::into_inner).take(Instant::now())
    {
        return Err(Refusal::Flat(StatusCode::TOO_MANY_REQUESTS, "rate limit exceeded"));
    }
    if let Some(key) = &api.scheduler.args.api_key {
        let given = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        // Comparing digests takes a time that says nothing about the key.
        if given.map(Sha256::digest) != Some(Sha256::digest(key)) {
            return Err(Refusal::Flat(StatusCode::UNAUTHORIZED, "unauthorized"));
        }
    }
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
struct Health {
    #[serde(default)]
    verbose: bool,
}

async fn health(State(api): Shared, Query(health): Query<Health>) -> (StatusCode, Json<Value>) {
    if !health.verbose {
        (StatusCode::OK, Json(json!({"status": "ok"})))
    } else if api.store().probe().await.is_ok() {
        (StatusCode::OK, Json(json!({"database": "healthy", "status": "ok"})))
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"database": "unhealthy", "status": "degraded"})))
    }
}

async fn scrape(State(api): Shared) -> Result<impl IntoResponse, StatusCode> {
    let text = api.scheduler.metrics.render(api.scheduler.leadership.office().is_some());
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?))
}

async fn create(State(api): Shared, body: Bytes) -> Reply<(StatusCode, Json<Job>)> {
    let now = now();
    let (job, first_fire) = Job::blank(new_id(), now).with(parse_fields(&body)?, now)?;
    api.store().create_job(&job, first_fire).await?;
    Ok((StatusCode::CREATED, Json(job)))
}

async fn list(State(api): Shared, Query(filter): Query<JobFilter>, Query(page): Query<Page>) -> Reply {
    Ok(Json(json!({"jobs": api.store().jobs(&filter, page).await?})))
}

async fn show(State(api): Shared, Path(id): Path<String>) -> Reply {
    let job = api.job(&id).await?;
    let recent = api.store().executions(&job.id, &ExecutionFilter::default(), Page::first(5)).await?;
    let mut shown = json!(job);
    shown["recent_executions"] = json!(recent);
    Ok(Json(shown))
}

async fn change(State(api): Shared, Path(id): Path<String>, body: Bytes) -> Reply<Json<Job>> {
    let fields = parse_fields(&body)?;
    let (job, next_fire) = api.job(&id).await?.with(fields, now())?;
    api.store().update_job(&job, next_fire).await?;
    Ok(Json(job))
}

async fn pause(State(api): Shared, Path(id): Path<String>) -> Reply<Json<Job>> {
    api.store().pause_job(&parse_id(&id)?, now()).await?;
    Ok(Json(api.job(&id).await?))
}

async fn resume(State(api): Shared, Path(id): Path<String>) -> Reply<Json<Job>> {
    let (job, now) = (api.job(&id).await?, now());
    api.store().resume_job(&job.id, now, job.next_fire(now)?).await?;
    Ok(Json(api.job(&id).await?))
}

async fn delete(State(api): Shared, Path(id): Path<String>) -> Reply<StatusCode> {
    api.store().delete_job(&parse_id(&id)?).await?.then_some(StatusCode::NO_CONTENT).ok_or_else(Refusal::no_job)
}

async fn trigger(State(api): Shared, Path(id): Path<String>) -> Reply<(StatusCode, Json<Execution>)> {
    let new = NewExecution { id: new_id(), job_id: parse_id(&id)?, fire: None, created_at: now() };
    let shown = Execution::from(&new);
    if api.intake.submit(new).await.ok_or_else(Refusal::no_database)? {
        return Ok((StatusCode::CREATED, Json(shown)));
    }
    api.job(&id).await?;
    Err(Refusal::Nested(StatusCode::CONFLICT, "job_disabled", "job is disabled".into()))
}

async fn executions(
    State(api): Shared,
    Path(id): Path<String>,
    Query(filter): Query<ExecutionFilter>,
    Query(page): Query<Page>,
) -> Reply {
    Ok(Json(json!({"executions": api.store().executions(&parse_id(&id)?, &filter, page).await?})))
}

async fn execution(State(api): Shared, Path(id): Path<String>) -> Reply<Json<Execution>> {
    let missing = || Refusal::Nested(StatusCode::NOT_FOUND, "execution_not_found", "execution not found".into());
    api.store().execution(&parse_id(&id)?).await?.map(Json).ok_or_else(missing)
}
