//! The observers against real processes, sockets and exporters on this machine.

mod database;
mod exporter;
#[cfg(target_os = "linux")]
mod listener;
#[cfg(target_os = "linux")]
mod process;
mod scraped;
#[cfg(target_os = "linux")]
mod script;
mod waiting;
