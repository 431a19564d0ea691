//! A shell script as the process under observation.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use loadline_core::resources::Role;
use loadline_observe::Source;
use rustix::process::{Pid, Signal, kill_process_group};

/// Dropping it ends the script's whole process group.
pub struct Script(Child);

impl Script {
    /// The script may call `burn N`, which takes about N ms of CPU.
    pub fn start(script: &str) -> Self {
        Self::with_stderr(script, Stdio::inherit())
    }

    pub fn with_stderr(script: &str, stderr: Stdio) -> Self {
        let script = format!("burn() {{ i=0; while [ $i -lt ${{1}}000 ]; do i=$((i+1)); done; }}\n{script}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).process_group(0);
        Self(shell.spawn().expect("sh starts"))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn source(&self, component: &str) -> Source {
        Source::Process { component: component.to_owned(), role: Role::Target, pid: self.pid() }
    }

    /// Lets the script past its next `read`.
    pub fn proceed(&mut self) {
        writeln!(self.0.stdin.as_mut().expect("stdin is piped")).expect("the script reads");
    }

    /// Waits for the next line that the script prints.
    pub fn line(&mut self) -> String {
        let stdout = BufReader::with_capacity(1, self.0.stdout.as_mut().expect("stdout is piped"));
        stdout.lines().next().expect("the script prints").expect("it prints text")
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.0), Signal::KILL).ok();
        self.0.wait().ok();
    }
}
