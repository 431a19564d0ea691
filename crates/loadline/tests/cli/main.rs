//! The binary, end to end, against loopback servers whose limits and faults are known.
#![allow(clippy::unwrap_used)]

mod audit;
mod bad_input;
mod cluster;
mod command;
mod compose;
mod discover;
mod fixed;
mod generators;
mod interruption;
mod manual;
mod matrix;
mod mcp;
mod mcp_python;
mod mcp_stdio;
mod over_time;
mod plans;
mod probe;
mod released;
mod request_flags;
mod saved_runs;
mod searchbase;
mod serve;
mod snapshots;
mod sse;
mod ssh;
mod stack;
mod starter;
mod streaming;
mod stub;
