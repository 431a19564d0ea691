//! The observers against real processes, sockets and exporters on this machine.

#[cfg(target_os = "linux")]
mod listener;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod script;
mod waiting;
