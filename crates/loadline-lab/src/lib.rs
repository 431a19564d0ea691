//! The `loadline serve` roles. They share no protocol code with the side that tests them, so a mistake on one side
//! cannot hide behind the same mistake on the other.

mod lifetime;
mod listen;
mod queue;

use std::{io, net::SocketAddr};

use futures_util::future::BoxFuture;

pub use lifetime::{Running, serve};
pub use listen::Listen;
use listen::Listener;
pub use queue::{QueueArgs, Work};

/// A built-in target or helper.
#[derive(Debug, Clone, clap::Subcommand)]
pub enum Role {
    /// A server of known capacity: a fixed number of slots, each with a fixed service time
    Queue(QueueArgs),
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
        }
    }

    /// Does all that can fail, then gives the future that serves until it is dropped.
    fn start(self, listener: Listener) -> Result<BoxFuture<'static, ()>, ServeError> {
        match self {
            Self::Queue(args) => queue::start(&args, listener),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("{0} is already in use; stop what listens there, or choose another port with --port (0 picks a free one)")]
    PortTaken(SocketAddr),
    #[error("cannot listen on {address}: {cause}; give --listen an address of this machine and a port above 1023")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot start the server: {0}")]
    Start(#[from] io::Error),
    #[error(transparent)]
    Arguments(#[from] clap::Error),
}
