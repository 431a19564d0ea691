//! Finds the process behind a loopback address.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader},
    iter,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use crate::{
    ObserveError,
    process::{numbered_entries, stat},
};

/// Servers open their listeners early, so a first pass need not walk anyone's 50,000 connections.
const FIRST_DESCRIPTORS: usize = 256;

/// Service managers that hold a socket only to hand it on, by the first 15 bytes of their names.
const ACTIVATORS: [&str; 5] = ["systemd", "systemd-socket-", "init", "inetd", "xinetd"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListeningProcess {
    pub pid: u32,
    pub name: String,
}

/// The topmost process that holds the socket listening on a loopback address.
pub fn find_listener(address: SocketAddr) -> Result<ListeningProcess, ObserveError> {
    if !cfg!(target_os = "linux") {
        return Err(ObserveError::NotLinux);
    }
    let ip = address.ip().to_canonical();
    if !ip.is_loopback() && !ip.is_unspecified() {
        return Err(ObserveError::NotLoopback { address });
    }
    // A kernel without IPv6 has no second table.
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|path| File::open(path).ok());
    let listening: Vec<_> = tables.flat_map(|table| listening_sockets(BufReader::new(table))).collect();
    let sockets = receiving_sockets(&listening, SocketAddr::new(ip, address.port()));
    if sockets.is_empty() {
        return Err(ObserveError::NoListener { address });
    }
    let pids: Vec<_> = numbered_entries("/proc")?.map(|(pid, _)| pid).collect();
    let mut activator = None;
    for descriptors in [FIRST_DESCRIPTORS, usize::MAX] {
        let holders = pids.iter().filter(|pid| holds(**pid, &sockets, descriptors)).filter_map(|pid| named(*pid));
        let (activators, holders): (Vec<_>, Vec<_>) = holders.partition(|held| ACTIVATORS.contains(&&*held.name));
        if !holders.is_empty() {
            return topmost(address, &holders);
        }
        activator = activators.into_iter().next();
    }
    Err(match activator {
        Some(ListeningProcess { name, .. }) => ObserveError::ActivatedListener { address, name },
        None => ObserveError::HiddenListener { address },
    })
}

/// The address and inode of each listening socket. The kernel lists them first, so the rest is never read.
fn listening_sockets(table: impl BufRead) -> Vec<(SocketAddr, u64)> {
    let parse = |line: String| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (ip, port) = fields.get(1).filter(|_| fields.get(3) == Some(&"0A"))?.split_once(':')?;
        let word = |at| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
        let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
        let ip = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
        let address = SocketAddr::new(ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?);
        Some((address, fields.get(9)?.parse().ok()?))
    };
    table.lines().map_while(Result::ok).skip(1).map_while(parse).collect()
}

/// The descriptor links of the sockets that the kernel would hand a connection to: the most specific ones.
fn receiving_sockets(listening: &[(SocketAddr, u64)], address: SocketAddr) -> Vec<PathBuf> {
    let (v4, v6) = (IpAddr::from([0u8; 4]), IpAddr::from([0u8; 16]));
    let candidates = match address.ip() {
        ip if ip == v4 => vec![IpAddr::from([127, 0, 0, 1]), v4, v6],
        ip if ip == v6 => vec![std::net::Ipv6Addr::LOCALHOST.into(), v6],
        ip if ip.is_ipv4() => vec![ip, v4, v6],
        ip => vec![ip, v6],
    };
    let bound_to = |ip| {
        let sockets = listening.iter().filter(|(bound, _)| *bound == SocketAddr::new(ip, address.port()));
        sockets.map(|(_, inode)| PathBuf::from(format!("socket:[{inode}]"))).collect::<Vec<_>>()
    };
    candidates.into_iter().map(bound_to).find(|sockets| !sockets.is_empty()).unwrap_or_default()
}

fn holds(pid: u32, sockets: &[PathBuf], descriptors: usize) -> bool {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.take(descriptors).any(|entry| fs::read_link(entry.path()).is_ok_and(|link| sockets.contains(&link)))
}

fn topmost(address: SocketAddr, holders: &[ListeningProcess]) -> Result<ListeningProcess, ObserveError> {
    let pids: BTreeSet<_> = holders.iter().map(|holder| holder.pid).collect();
    let is_top = |pid| !iter::successors(parent(pid), |pid| parent(*pid)).any(|ancestor| pids.contains(&ancestor));
    let tops: Vec<_> = holders.iter().filter(|holder| is_top(holder.pid)).collect();
    if let [only] = tops[..] {
        return Ok(only.clone());
    }
    // Workers that each bind with SO_REUSEPORT have a master that holds no socket. A shell is no master.
    let program = |pid| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let is_master = |master: &u32| {
        let master_program = program(*master);
        master_program.is_some()
            && tops.iter().all(|top| parent(top.pid) == Some(*master) && program(top.pid) == master_program)
    };
    let master = tops.first().and_then(|top| parent(top.pid)).filter(is_master).and_then(named);
    master.ok_or_else(|| ObserveError::SeveralListeners { address, pids: tops.iter().map(|top| top.pid).collect() })
}

fn parent(pid: u32) -> Option<u32> {
    Some(stat(pid)?.ppid as u32).filter(|parent| *parent != 0)
}

fn named(pid: u32) -> Option<ListeningProcess> {
    Some(ListeningProcess { pid, name: stat(pid)?.comm })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_socket_receives() {
        let bound = ["[::]:80", "0.0.0.0:80", "127.0.0.1:80", "127.0.0.1:80", "[::]:81", "0.0.0.0:82"];
        let listening: Vec<_> = bound.iter().map(|address| address.parse().unwrap()).zip(0..).collect();
        for (address, inodes) in [
            ("127.0.0.1:80", &[2, 3][..]),
            ("0.0.0.0:80", &[2, 3]),
            ("127.0.0.2:80", &[1]),
            ("[::1]:80", &[0]),
            ("127.0.0.1:81", &[4]),
            ("[::1]:82", &[]),
        ] {
            let links: Vec<_> = inodes.iter().map(|inode| PathBuf::from(format!("socket:[{inode}]"))).collect();
            assert_eq!(receiving_sockets(&listening, address.parse().unwrap()), links, "{address}");
        }
    }
}
