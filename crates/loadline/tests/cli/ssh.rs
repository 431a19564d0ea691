//! Generators behind a real OpenSSH server on loopback.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use crate::{
    command::*,
    generators::{has_ended, report_unless_late},
    stub::Stub,
};

struct Sshd {
    child: Child,
    port: u16,
    directory: TempDir,
}

impl Sshd {
    fn start() -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let at = directory.path().display();
        let port = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port").port();
        let made =
            Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &format!("{at}/key")]).status();
        assert!(made.expect("ssh-keygen is installed").success());
        let public = fs::read_to_string(format!("{at}/key.pub")).expect("the key");
        for (name, text) in [
            ("known", format!("[127.0.0.1]:{port} {public}")),
            ("client", format!("IdentityFile {at}/key\nUserKnownHostsFile {at}/known\nRequestTTY force\n")),
            (
                "server",
                format!(
                    "ListenAddress 127.0.0.1:{port}\nHostKey {at}/key\nAuthorizedKeysFile {at}/key.pub\nStrictModes no\nPidFile none\nUsePAM no\n"
                ),
            ),
        ] {
            fs::write(directory.path().join(name), text).expect("the file is written");
        }
        // Only root's sshd needs it.
        let _ = fs::create_dir("/run/sshd");
        let child = Command::new("/usr/sbin/sshd")
            .args(["-D", "-f", &format!("{at}/server")])
            .spawn()
            .expect("sshd is installed");
        wait_until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { child, port, directory }
    }

    fn run(&self, words: &str, binary: &str) -> Running {
        let mut command = Command::new(BINARY);
        command.args(words.split_whitespace()).args([
            "--on",
            &format!("ssh://127.0.0.1:{}", self.port),
            "--remote-binary",
            binary,
        ]);
        Running::spawn(command.arg(format!("--ssh-command=ssh -F {}/client", self.directory.path().display())))
    }

    /// A remote binary that runs `prelude` and then Loadline.
    fn wrapper(&self, prelude: &str) -> String {
        let path = format!("{}/the wrapper", self.directory.path().display());
        // Written by another process, since a file that any of our threads has open for writing cannot be run.
        let script = format!("#!/bin/sh\n{prelude} {BINARY} \"$@\"");
        let written =
            Command::new("sh").args(["-c", r#"printf '%s\n' "$1" >"$0"; chmod +x "$0""#, &path, &script]).status();
        assert!(written.expect("a shell").success());
        path
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
#[ignore = "needs OpenSSH"]
fn twelve_generators_over_ssh_send_the_exact_count() {
    let (sshd, server) = (Sshd::start(), Stub::always(200, ""));
    let words = format!("run {} -H x-key:secret --rate 50 --duration 2s --slo p95=5s --generators 12", server.url);
    let report = report_unless_late(&sshd.run(&words, BINARY).wait());
    let [scheduled, _, failed, missed] = counts(&report);
    assert_eq!((scheduled, failed, server.requests().len() as u64 + missed), (100, 0, 100));
    assert!(server.requests().iter().all(|request| request.contains("x-key: secret")));
    assert_eq!(report["generators"][11]["name"], format!("127.0.0.1:{}#12", sshd.port));
}

#[test]
#[ignore = "needs OpenSSH"]
fn killing_the_controller_ends_the_remote_generator() {
    let (sshd, server) = (Sshd::start(), Stub::always(200, ""));
    let file = sshd.directory.path().join("pid");
    let binary = sshd.wrapper(&format!("echo $$ >{}; exec", file.display()));
    let running = sshd.run(&format!("run {} --rate 20 --duration 1h", server.url), &binary);
    wait_until("load is flowing", || server.requests().len() > 2);
    running.signal(Signal::KILL);
    let generator = Pid::from_raw(fs::read_to_string(file).unwrap().trim().parse().unwrap()).unwrap();
    wait_until("the generator has ended", || has_ended(generator));
}

#[test]
#[ignore = "needs OpenSSH, and root for a network namespace"]
fn a_missing_binary_and_a_loopback_address_of_another_network_are_named() {
    let (sshd, server) = (Sshd::start(), Stub::always(200, ""));
    let words = format!("run {}", server.url);
    sshd.run(&words, "~/no/loadline").wait().exits(1).says("Loadline is not installed there").says("--remote-binary");
    sshd.run(&words, &sshd.wrapper("exec unshare --net")).wait().exits(2).says("would be the generator's own");
    assert_eq!(server.requests().len(), 0);
}
