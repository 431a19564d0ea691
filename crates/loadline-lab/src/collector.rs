//! `serve collector`: the one holder of the Docker socket, which gives out a service's aggregates and nothing else.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    extract::{Query, State},
    routing::get,
};
use futures_util::future::{BoxFuture, try_join_all};
use http::StatusCode;
use loadline_observe::{Containers, Engine, collector_page};
use tokio::sync::{OnceCell, Semaphore};

use crate::{Listen, listen::Listener};

/// More scrapes than this wait, so that a flood of them cannot overload the engine.
const AT_ONCE: usize = 16;

#[derive(Debug, Clone, clap::Args)]
pub struct CollectorArgs {
    #[command(flatten)]
    pub listen: Listen,
    /// The Compose project whose services may be asked about
    #[arg(long, value_name = "NAME", env = "COMPOSE_PROJECT_NAME", default_value = "searchbase-loadtest")]
    pub project: String,
}

struct Collector {
    project: String,
    engine: OnceCell<Engine>,
    turns: Semaphore,
}

pub(crate) fn start(args: CollectorArgs, listener: Listener) -> BoxFuture<'static, ()> {
    let collector =
        Arc::new(Collector { project: args.project, engine: OnceCell::new(), turns: Semaphore::new(AT_ONCE) });
    listener
        .route(Router::new().route("/healthz", get("")).route("/docker-metrics", get(metrics)).with_state(collector))
}

async fn metrics(
    State(collector): State<Arc<Collector>>,
    Query(mut query): Query<HashMap<String, String>>,
) -> Result<String, (StatusCode, &'static str)> {
    let unknown = (StatusCode::BAD_REQUEST, "give ?service= the name of a service of the project\n");
    // The engine's own words could name paths and containers, so they stay here.
    let unavailable = |cause: String| {
        eprintln!("{cause}");
        (StatusCode::SERVICE_UNAVAILABLE, "the Docker engine did not answer\n")
    };
    let service = query.remove("service").ok_or(unknown)?;
    let _turn = collector.turns.acquire().await;
    let engine = collector.engine.get_or_try_init(Engine::connect).await.map_err(unavailable)?;
    let containers = Containers::Service { project: collector.project.clone(), service: service.clone() };
    let ids =
        Some(engine.find(&containers).await.map_err(unavailable)?).filter(|ids| !ids.is_empty()).ok_or(unknown)?;
    let readings = try_join_all(ids.iter().map(|id| engine.read(id))).await.map_err(unavailable)?;
    match &readings.into_iter().flatten().filter(|reading| !reading.stopped).collect::<Vec<_>>()[..] {
        [reading] => Ok(collector_page(&service, reading)),
        _ => Err((StatusCode::SERVICE_UNAVAILABLE, "the service does not have exactly one running container\n")),
    }
}
