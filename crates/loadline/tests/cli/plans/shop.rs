//! The service that the example plans describe. It runs in the test's process and records what it is asked.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};

pub const SECRET: &str = "s3cret";
const CLIENT: &str = "Basic bG9hZGxpbmU6czNjcmV0";

#[derive(Default)]
pub struct Seen {
    pub searches: Vec<HashMap<String, String>>,
    pub logins: Vec<Value>,
    /// When each token was issued.
    pub tokens: Vec<Instant>,
    pub token_life: Duration,
    pub most_tokens: usize,
}

type Shared = State<Arc<Mutex<Seen>>>;

pub struct Shop {
    pub url: String,
    pub seen: Arc<Mutex<Seen>>,
    _runtime: tokio::runtime::Runtime,
}

impl Shop {
    pub fn start() -> Self {
        let seen = Seen { token_life: Duration::from_secs(3600), most_tokens: usize::MAX, ..Seen::default() };
        let seen = Arc::new(Mutex::new(seen));
        let routes = Router::new()
            .route("/search", get(search))
            .route("/login", post(login))
            .route("/orders", post(order))
            .route("/token", post(token))
            .route("/accounts/{id}", get(account))
            .with_state(seen.clone());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { url, seen, _runtime: runtime }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

async fn search(seen: Shared, Query(query): Query<HashMap<String, String>>) -> Json<Value> {
    seen.lock().unwrap().searches.push(query.clone());
    Json(json!({"query": query["q"]}))
}

async fn login(seen: Shared, headers: HeaderMap, Json(user): Json<Value>) -> Response {
    if headers.contains_key("cookie") {
        return StatusCode::CONFLICT.into_response();
    }
    let logins = &mut seen.lock().unwrap().logins;
    logins.push(user);
    let session = logins.len();
    ([("set-cookie", format!("session={session}; HttpOnly"))], Json(json!({"csrf": session}))).into_response()
}

/// Accepts only the cookie and the CSRF value of one and the same login.
async fn order(headers: HeaderMap) -> StatusCode {
    let is_whole = header(&headers, "cookie") == format!("session={}", header(&headers, "x-csrf"));
    if is_whole { StatusCode::CREATED } else { StatusCode::FORBIDDEN }
}

async fn token(seen: Shared, headers: HeaderMap, form: String) -> Response {
    let mut seen = seen.lock().unwrap();
    let is_client = header(&headers, "authorization") == CLIENT && form == "grant_type=client_credentials";
    if !is_client || seen.tokens.len() == seen.most_tokens {
        return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"}))).into_response();
    }
    let token = seen.tokens.len().to_string();
    seen.tokens.push(Instant::now());
    Json(json!({"access_token": token, "expires_in": seen.token_life.as_secs()})).into_response()
}

async fn account(seen: Shared, headers: HeaderMap) -> StatusCode {
    let seen = seen.lock().unwrap();
    let token = header(&headers, "authorization").strip_prefix("Bearer ").and_then(|token| token.parse::<usize>().ok());
    let is_live = token.is_some_and(|token| seen.tokens[token].elapsed() < seen.token_life);
    if is_live { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
}
