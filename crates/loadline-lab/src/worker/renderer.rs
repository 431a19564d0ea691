//! Running a page's JavaScript: one process for each page, which prints the resulting HTML.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Stdio,
    str::FromStr,
    sync::Once,
};

use rustix::fs::{Access, access};
use tokio::{io::AsyncReadExt, process::Command};
use url::Url;

use super::process_tree::ProcessTree;
use crate::{
    extraction::Failure,
    upstream::{MAX_BODY, Upstream},
};

const BROWSERS: [&str; 5] =
    ["chromium", "chromium-browser", "chromium-headless-shell", "google-chrome", "google-chrome-stable"];
const URL_WORD: &str = "{url}";
const CHROMIUM_FLAGS: [&str; 15] = [
    "--headless",
    "--dump-dom",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-sync",
    "--disable-dev-shm-usage",
    // Each of these starts a renderer process for a part of the browser that no one will see.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,PreloadTopChromeWebUI,\
     InitialWebUI,SpareRendererForSitePerProcess",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--password-store=basic",
    "--use-mock-keychain",
];

/// The Chromium or Chrome on `PATH` that a worker would use.
pub fn find_browser() -> Option<PathBuf> {
    BROWSERS.into_iter().find_map(find_program)
}

fn find_program(name: &str) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if name.contains('/') {
        return Some(name.into()).filter(runnable);
    }
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(name)).find(runnable)
}

/// The value of `--renderer`.
#[derive(Debug, Clone)]
pub enum Choice {
    Auto,
    None,
    Command { program: PathBuf, arguments: Vec<String> },
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).ok_or("a quotation mark is not closed")?;
        let (program, arguments) = words.split_first().ok_or("give `auto`, `none` or a command")?;
        match (program.as_str(), arguments) {
            ("auto", []) => return Ok(Self::Auto),
            ("none", []) => return Ok(Self::None),
            _ => {}
        }
        // Inside a longer word, such as the script of `sh -c`, a URL could be read as code.
        if arguments.iter().any(|word| word.contains(URL_WORD) && word != URL_WORD) {
            return Err(format!("write {URL_WORD} as an argument of its own, or leave it out to have it added last"));
        }
        let mut arguments = arguments.to_vec();
        if !arguments.iter().any(|word| word == URL_WORD) {
            arguments.push(URL_WORD.into());
        }
        let found =
            find_program(program).ok_or(format!("cannot find `{program}`; install it or give its full path"))?;
        Ok(Self::Command { program: found, arguments })
    }
}

pub struct Renderer {
    program: PathBuf,
    arguments: Vec<String>,
    is_chromium: bool,
    first_failure: Once,
}

impl Renderer {
    pub fn new(choice: Choice, fixture: &Upstream, no_sandbox: bool) -> Option<Self> {
        let (program, arguments, is_chromium) = match choice {
            Choice::None => return None,
            Choice::Auto => (find_browser()?, chromium_arguments(fixture, no_sandbox), true),
            Choice::Command { program, arguments } => (program, arguments, false),
        };
        Some(Self { program, arguments, is_chromium, first_failure: Once::new() })
    }

    /// However this ends, being dropped included, the renderer's processes and files are gone.
    pub async fn render(&self, url: &Url) -> Result<Vec<u8>, Failure> {
        self.run(url).await.map_err(|cause| {
            self.first_failure.call_once(|| eprintln!("{} failed: {cause}", self.program.display()));
            Failure::Extraction
        })
    }

    async fn run(&self, url: &Url) -> io::Result<Vec<u8>> {
        let home = tempfile::Builder::new().prefix("loadline-render-").tempdir()?;
        let log = home.path().join("stderr");
        let mut command = self.command(url, home.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let (mut child, tree) = ProcessTree::spawn(command, home)?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let read = async {
            let mut html = Vec::new();
            if stdout.take(MAX_BODY as u64 + 1).read_to_end(&mut html).await? > MAX_BODY {
                return Err(io::Error::other(format!("it printed more than {MAX_BODY} bytes")));
            }
            Ok(html)
        };
        let exit = async {
            let status = child.wait().await?;
            if !status.success() {
                return Err(io::Error::other(format!("{status}\n{}", String::from_utf8_lossy(&fs::read(log)?))));
            }
            // A process that it left behind would hold the output open.
            drop(tree);
            Ok(())
        };
        let (html, ()) = tokio::try_join!(read, exit)?;
        // Chromium exits with 0, and prints its own error page, when it cannot load one.
        if self.is_chromium && String::from_utf8_lossy(&html).contains(r#"id="main-frame-error""#) {
            return Err(io::Error::other("it could not load the page"));
        }
        Ok(html)
    }

    fn command(&self, url: &Url, home: &Path) -> Command {
        let mut command = Command::new(&self.program);
        if self.is_chromium {
            let mut profile = OsString::from("--user-data-dir=");
            profile.push(home.join("profile"));
            command.arg(profile).env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
        }
        command.args(self.arguments.iter().map(|word| if word == URL_WORD { url.as_str() } else { word }));
        command
    }
}

fn chromium_arguments(fixture: &Upstream, no_sandbox: bool) -> Vec<String> {
    let mut arguments = Vec::from(CHROMIUM_FLAGS.map(String::from));
    // The first rule that matches wins, and the rules cover literal addresses too. So the fixture is all that a page,
    // or any background service that has no flag to turn it off, can connect to.
    let (host, port) = fixture.host_and_port();
    arguments.push(format!("--host-resolver-rules=MAP {host}:{port} {host}:{port}, MAP * ^NOTFOUND"));
    if no_sandbox || rustix::process::geteuid().is_root() {
        arguments.push("--no-sandbox".into());
    }
    arguments.push(URL_WORD.into());
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_command_is_refused_with_its_cause() {
        for (command, cause) in [
            ("sh -c 'echo {url}'", "argument of its own"),
            ("no-such-renderer {url}", "cannot find `no-such-renderer`"),
            ("sh 'open", "not closed"),
            ("", "give `auto`"),
        ] {
            let message = command.parse::<Choice>().unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
