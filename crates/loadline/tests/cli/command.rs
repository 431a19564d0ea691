//! Runs the binary in a directory of its own.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_loadline");

/// Held by tests whose verdict depends on having a core, so that they do not run beside each other.
pub fn alone() -> MutexGuard<'static, ()> {
    static CORES: Mutex<()> = Mutex::new(());
    CORES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(300), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Runs `loadline` to its end. The words are split at spaces.
pub fn loadline(words: &str) -> Ended {
    Running::start(words).wait()
}

/// Killed when dropped.
pub struct Running {
    child: Child,
    directory: Option<TempDir>,
}

impl Running {
    pub fn start(words: &str) -> Self {
        Self::spawn(Command::new(BINARY).args(words.split_whitespace()))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let file = |name| fs::File::create(directory.path().join(name)).expect("a file for its output");
        command.current_dir(directory.path()).stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: command.spawn().expect("the binary starts"), directory: Some(directory) }
    }

    pub fn directory(&self) -> &Path {
        self.directory.as_ref().expect("it is still running").path()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.directory().join("stderr")).expect("its standard error")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("it is still running");
    }

    pub fn wait(mut self) -> Ended {
        wait_until("loadline ends", || self.child.try_wait().expect("its status").is_some());
        let stdout = fs::read_to_string(self.directory().join("stdout")).expect("its standard output");
        let (code, stderr) = (self.child.wait().expect("its status").code(), self.stderr());
        Ended { code, stdout, stderr, directory: self.directory.take().expect("it is waited for once") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub directory: TempDir,
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stderr, self.stdout);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in\n{}\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    /// The directories of its runs, oldest first.
    pub fn runs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.directory.path().join("loadline-results")).into_iter().flatten().flatten();
        let mut runs: Vec<_> = entries.map(|entry| entry.path()).collect();
        runs.sort();
        runs
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.runs()[0].join(name)).expect("the run wrote this file")
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&self.file("report.json")).expect("the report is JSON")
    }
}

/// Scheduled, succeeded, failed and missed.
pub fn counts(report: &Value) -> [u64; 4] {
    let counts =
        ["scheduled", "succeeded", "failed", "missed"].map(|name| report["requests"][name].as_u64().expect("a count"));
    assert_eq!(counts[0], counts[1] + counts[2] + counts[3], "every slot is accounted for");
    counts
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A `loadline serve` role in a process of its own, on a free port. Killed when dropped.
pub struct Served {
    pub child: Child,
    pub url: String,
}

impl Served {
    pub fn start(words: &str) -> Self {
        let mut command = Command::new(BINARY);
        command.arg("serve").args(words.split_whitespace()).args(["--port=0", "--exit-on-stdin-close"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("the binary starts");
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("its first line");
        Self { child, url: line.trim().strip_prefix("listening on ").expect("it says where it listens").to_owned() }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A plan in a file, with a stack project of its own. Dropping it takes the stack down.
pub struct PlanFile {
    pub path: String,
    pub project: String,
    _directory: TempDir,
}

impl PlanFile {
    pub fn new(text: &str) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let name = format!("test-{:08x}", fastrand::u32(..));
        let path = directory.path().join(format!("{name}.yaml"));
        fs::write(&path, format!("name: {name}\n{text}")).expect("the plan is written");
        Self { path: path.display().to_string(), project: format!("loadline-{name}"), _directory: directory }
    }
}

impl Drop for PlanFile {
    fn drop(&mut self) {
        let _ = Command::new(BINARY).args(["stack", "down", &self.path]).output();
    }
}
