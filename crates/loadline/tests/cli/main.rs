//! The binary, end to end, against loopback servers whose limits and faults are known.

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
mod saved_runs;
mod searchbase;
mod serve;
mod sse;
mod ssh;
mod stack;
mod streaming;
mod stub;
