//! The roles, tested over loopback sockets.
#![cfg(test)]

mod client;
mod fixture;
mod gateway;
mod mcp;
mod queue;
mod scheduler;
mod worker;
