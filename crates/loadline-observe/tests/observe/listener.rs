use std::{
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::OwnedFd,
    process::{Command, Stdio},
};

use loadline_observe::{ObserveError, find_listener};

use crate::script::Script;

#[test]
fn finds_this_process_among_its_connections() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let _connections: Vec<_> = (0..50).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_eq!(find_listener(address).unwrap().pid, std::process::id());
}

#[test]
fn finds_the_master_rather_than_a_worker() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut master = Script::with_stderr("sleep 60 & sleep 60 & echo ready; read _", OwnedFd::from(listener).into());
    master.line();
    // Another test's fork may hold the socket for the moment before its exec.
    let found = (0..100).find_map(|_| find_listener(address).ok()).unwrap();
    assert_eq!((found.pid, found.name.as_str()), (master.pid(), "sh"));
}

#[test]
fn siblings_mean_their_parent_only_if_it_is_the_same_program() {
    for (workers, is_master) in [("(read _ <&3) & (read _ <&3) &", true), ("sleep 60 & sleep 60 &", false)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let script = format!("exec 3<&0; {workers} exec 2>&-; echo ready; wait");
        let mut parent = Script::with_stderr(&script, OwnedFd::from(listener).into());
        parent.line();
        let settled = (0..1000).any(|_| match find_listener(address) {
            Ok(found) => is_master && found.pid == parent.pid(),
            Err(error) => !is_master && matches!(error, ObserveError::SeveralListeners { pids, .. } if pids.len() == 2),
        });
        assert!(settled, "{workers}");
    }
}

#[test]
fn a_service_manager_is_never_the_target() {
    let directory = tempfile::tempdir().unwrap();
    let manager = directory.path().join("systemd");
    std::os::unix::fs::symlink("/bin/sh", &manager).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut child = Command::new(manager)
        .args(["-c", "read _"])
        .stdin(Stdio::piped())
        .stderr(OwnedFd::from(listener))
        .spawn()
        .unwrap();
    let refused = (0..100).any(|_| matches!(find_listener(address), Err(ObserveError::ActivatedListener { .. })));
    child.wait().unwrap();
    assert!(refused);
}

#[test]
fn says_why_there_is_no_listener() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    assert!(matches!(find_listener(connection.local_addr().unwrap()), Err(ObserveError::NoListener { .. })));
    // Only tables are read: nothing connects to this documentation address.
    let remote: SocketAddr = "192.0.2.1:80".parse().unwrap();
    assert!(matches!(find_listener(remote), Err(ObserveError::NotLoopback { .. })));
}
