//! The `loadline serve` roles. They share no protocol code with the side that tests them, so a mistake on one side
//! cannot hide behind the same mistake on the other.

mod collector;
mod extraction;
mod fixture;
mod gateway;
mod lifetime;
mod listen;
mod queue;
mod relay;
mod scheduler;
mod token_bucket;
mod upstream;
mod worker;

use std::{io, net::SocketAddr};

use futures_util::future::BoxFuture;

pub use collector::CollectorArgs;
pub use fixture::{FixtureArgs, SCRIPT_MARKER, TEXT_MARKER};
pub use gateway::GatewayArgs;
pub use lifetime::{Running, serve};
pub use listen::Listen;
use listen::Listener;
pub use queue::{QueueArgs, Work};
pub use relay::RelayArgs;
pub use scheduler::{Defect, OpenError, SchedulerArgs};
pub use worker::{WorkerArgs, find_browser};

/// A built-in target or helper.
#[derive(Debug, Clone, clap::Subcommand)]
pub enum Role {
    /// A server of known capacity: a fixed number of slots, each with a fixed service time
    Queue(QueueArgs),
    /// Fixed search results, web pages and controlled failures, in place of the Internet
    Fixture(FixtureArgs),
    /// A search and fetch gateway, over REST and MCP, in front of a fixture and a worker
    Gateway(GatewayArgs),
    /// Turns the fixture's pages into Markdown, running their JavaScript in a real browser on request
    Worker(WorkerArgs),
    /// CPU and memory of a Compose project's services, read from Docker for a generator on another machine
    Collector(CollectorArgs),
    /// Forwards fixed TCP ports into a Compose stack that has no route out
    Relay(RelayArgs),
    /// A cron-to-webhook scheduler with CronLite's API, sound unless a defect is planted
    Scheduler(Box<SchedulerArgs>),
}

impl Role {
    /// Reads the words that would follow `loadline serve`.
    pub fn parse(words: &[&str]) -> Result<Self, clap::Error> {
        #[derive(clap::Parser)]
        #[command(name = "serve", no_binary_name = true)]
        struct Serve {
            #[command(subcommand)]
            role: Role,
        }
        <Serve as clap::Parser>::try_parse_from(words).map(|serve| serve.role)
    }

    /// The listening flags, and the port to use when they name none.
    fn listen(&self) -> (&Listen, u16) {
        match self {
            Self::Queue(args) => (&args.listen, 8080),
            Self::Fixture(args) => (&args.listen, 8081),
            Self::Gateway(args) => (&args.listen, 8080),
            Self::Worker(args) => (&args.listen, 8000),
            Self::Collector(args) => (&args.listen, 18082),
            Self::Relay(args) => (&args.listen, 9999),
            Self::Scheduler(args) => (&args.listen, 8080),
        }
    }

    /// The variable that replaces the usual port.
    fn port_variable(&self) -> Option<&'static str> {
        match self {
            Self::Fixture(_) => Some("FIXTURE_PORT"),
            Self::Gateway(_) => Some("SEARCHBASE_PORT"),
            Self::Worker(_) => Some("LIGHTPANDA_WORKER_PORT"),
            _ => None,
        }
    }

    /// Does all that can fail, then serves until the runtime is dropped.
    async fn start(self, listener: Listener) -> Result<Drain, ServeError> {
        tokio::spawn(match self {
            Self::Queue(args) => queue::start(&args, listener)?,
            Self::Collector(args) => collector::start(args, listener),
            Self::Relay(args) => relay::start(args, listener)?,
            Self::Fixture(args) => fixture::start(&args, listener),
            Self::Gateway(args) => gateway::start(args, listener),
            Self::Worker(args) => worker::start(args, listener),
            Self::Scheduler(args) => return scheduler::start(*args, listener).await,
        });
        Ok(Box::pin(async {}))
    }
}

/// Awaiting it finishes the work that a role has in hand.
type Drain = BoxFuture<'static, ()>;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("{0} is already in use; stop what listens there, or choose another port with --port (0 picks a free one)")]
    PortTaken(SocketAddr),
    #[error("cannot listen on {address}: {cause}; give --listen an address of this machine and a port above 1023")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("{name} is `{value}`, which is not a port; set it to a number up to 65535, or use --port")]
    PortVariable { name: &'static str, value: String },
    #[error("HTTP_ADDR is `{0}`, which is not an address; write it as 127.0.0.1:8080 or :8080, or use --listen")]
    AddressVariable(String),
    #[error("anyone who can reach {0} could create jobs; set API_KEY, or listen on loopback")]
    NoKey(SocketAddr),
    #[error(transparent)]
    Database(#[from] OpenError),
    #[error("cannot start the server: {0}")]
    Start(#[from] io::Error),
    #[error(transparent)]
    Arguments(#[from] clap::Error),
}
