//! The roles, tested over loopback sockets.
#![cfg(test)]

mod client;
mod queue;
