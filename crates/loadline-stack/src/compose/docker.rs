//! Runs the `docker` and Compose commands, which know the user's contexts and credentials.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::unix::process::CommandExt,
    process::{Command, ExitStatus, Output, Stdio},
};

use crate::{StackError, error::tail};

/// A command line, the program first.
#[derive(Debug, Clone)]
pub struct Program(Vec<OsString>);

pub fn docker(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Program {
    Program(vec!["docker".into()]).with(words)
}

impl Program {
    /// The Compose plugin, or else a stand-alone Compose of version 2 or later.
    pub async fn compose() -> Result<Self, StackError> {
        if let Err(StackError::Docker { output: cause, .. } | StackError::NoDocker(cause)) =
            docker(["ps", "--quiet"]).run().await
        {
            return Err(StackError::NoDocker(cause.trim().to_owned()));
        }
        for candidate in [docker(["compose"]), Self(vec!["docker-compose".into()])] {
            if candidate
                .clone()
                .with(["version", "--short"])
                .run()
                .await
                .is_ok_and(|version| !version.starts_with("1."))
            {
                return Ok(candidate);
            }
        }
        Err(StackError::NoCompose)
    }

    pub fn with(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// Its standard output. Cancelling this ends it.
    pub async fn run(&self) -> Result<String, StackError> {
        self.read(tokio::process::Command::from(self.quiet()).kill_on_drop(true).output().await)
    }

    pub fn run_blocking(&self) -> Result<String, StackError> {
        self.read(self.quiet().output())
    }

    pub async fn on_terminal(&self) -> Result<ExitStatus, StackError> {
        let mut command = tokio::process::Command::new(&self.0[0]);
        command.args(&self.0[1..]).kill_on_drop(true).status().await.map_err(|error| self.missing(&error))
    }

    fn quiet(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        // In a group of its own, so that a second Ctrl-C does not cut the clean-up short.
        command.args(&self.0[1..]).stdin(Stdio::null()).process_group(0);
        command
    }

    fn read(&self, output: io::Result<Output>) -> Result<String, StackError> {
        let output = output.map_err(|error| self.missing(&error))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let words: Vec<_> = self.0.iter().map(|word| word.to_string_lossy()).collect();
        Err(StackError::Docker { command: words.join(" "), output: tail(&[output.stdout, output.stderr].concat()) })
    }

    fn missing(&self, error: &io::Error) -> StackError {
        StackError::NoDocker(format!("cannot run `{}`: {error}", self.0[0].display()))
    }
}
