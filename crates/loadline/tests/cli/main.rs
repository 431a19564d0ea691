//! The binary, end to end, against loopback servers whose limits and faults are known.

mod bad_input;
mod command;
mod discover;
mod fixed;
mod interruption;
mod plans;
mod probe;
mod saved_runs;
mod serve;
mod stub;
