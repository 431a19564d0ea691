//! Chooses what to observe.

use std::net::SocketAddr;

use loadline_core::resources::Role;
use loadline_load::Network;
use loadline_observe::{Source, find_listener};

pub struct Watching {
    pub sources: Vec<Source>,
    /// Why a local target is not observed.
    pub notes: Vec<String>,
}

/// The generator always; and for each origin on this machine its listening process, unless `pid` names one.
pub fn choose(origins: &[Vec<SocketAddr>], pid: Option<u32>) -> Watching {
    let process = |component: &str, role, pid| Source::Process { component: component.to_owned(), role, pid };
    let mut watching =
        Watching { sources: vec![process("generator", Role::Generator, std::process::id())], notes: Vec::new() };
    let local: Vec<_> = origins.iter().filter(|addresses| is_local(addresses)).collect();
    if pid.is_some() || !local.is_empty() {
        watching.sources.push(Source::Host);
    }
    if let Some(pid) = pid {
        watching.sources.push(process("target", Role::Target, pid));
        return watching;
    }
    let mut watched = Vec::new();
    for addresses in &local {
        let found = addresses.iter().map(|&address| find_listener(address)).reduce(Result::or);
        match found {
            Some(Ok(listener)) if watched.contains(&listener.pid) => {}
            Some(Ok(listener)) => {
                watched.push(listener.pid);
                let name =
                    if local.len() == 1 { "target".to_owned() } else { format!("target:{}", addresses[0].port()) };
                watching.sources.push(process(&name, Role::Target, listener.pid));
            }
            Some(Err(error)) => watching.notes.push(format!("The target's CPU and memory were not observed: {error}.")),
            None => {}
        }
    }
    watching
}

pub fn is_local(addresses: &[SocketAddr]) -> bool {
    addresses.iter().copied().all(Network::is_this_machine)
}
