//! Flags and plan files in, validated plans out. Whatever can be refused is refused here, before any load.

mod request;

pub use request::{Connections, HttpVersion, Request, Resolve, Tls};
