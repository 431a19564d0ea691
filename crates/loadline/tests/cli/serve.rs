use rustix::process::{Pid, Signal, kill_process};

use crate::command::*;

#[test]
fn a_role_ends_cleanly_on_a_signal_or_when_its_parent_goes() {
    for signal in [Some(Signal::INT), Some(Signal::TERM), None] {
        let mut server = Served::start("queue");
        match signal {
            Some(signal) => kill_process(Pid::from_child(&server.child), signal).unwrap(),
            None => drop(server.child.stdin.take()),
        }
        wait_until("it ends", || server.child.try_wait().unwrap().is_some());
        assert!(server.child.wait().unwrap().success());
    }
}

#[test]
fn a_taken_port_is_named() {
    let server = Served::start("queue");
    loadline(&format!("serve fixture --listen {}", server.url.trim_start_matches("http://")))
        .exits(1)
        .says("already in use");
}
