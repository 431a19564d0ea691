//! Generators behind the user's own `ssh`, with their configuration, keys and known hosts.

use std::{process::Command, str::FromStr};

use url::Url;

use super::{Launcher, Placement};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ssh {
    /// At least one. Generators go round them.
    pub hosts: Vec<SshHost>,
    /// The client and its options.
    pub command: Vec<String>,
    /// Loadline's name or path on the hosts.
    pub binary: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SshHost {
    /// `[user@]host`
    destination: String,
    port: Option<u16>,
}

impl FromStr for SshHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "write each host as ssh://[USER@]HOST[:PORT]".to_owned();
        let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "ssh").ok_or_else(malformed)?;
        if url.password().is_some() {
            return Err("ssh takes no password here; use a key or an agent".to_owned());
        }
        if !["", "/"].contains(&url.path()) {
            return Err("a host has no path; give that of Loadline with --remote-binary".to_owned());
        }
        let host = url.host_str().map(|host| host.trim_matches(['[', ']'])).ok_or_else(malformed)?;
        let user = percent_encoding::percent_decode_str(url.username()).decode_utf8_lossy();
        let destination = if user.is_empty() { host.to_owned() } else { format!("{user}@{host}") };
        // Either would be read as an option, by ssh or by a proxy command.
        if host.starts_with('-') || user.starts_with('-') || url.query().or(url.fragment()).is_some() {
            return Err(malformed());
        }
        Ok(Self { destination, port: url.port() })
    }
}

impl SshHost {
    fn name(&self) -> String {
        let host = self.destination.rsplit('@').next().unwrap_or_default();
        self.port.map_or(host.to_owned(), |port| format!("{host}:{port}"))
    }
}

impl Ssh {
    pub(super) fn launchers(&self, placement: &Placement) -> Vec<Launcher> {
        let hosts: Vec<_> = self.hosts.iter().cycle().take(placement.count as usize).collect();
        let names: Vec<_> = hosts.iter().map(|host| host.name()).collect();
        // A session starts in the home directory, and quotes would keep the shell from expanding `~`.
        let binary = self.binary.strip_prefix("~/").map_or(self.binary.clone(), |path| format!("./{path}"));
        let binary = shlex::try_quote(&binary).unwrap_or_default();
        let launcher = |(index, host): (usize, &&SshHost)| {
            let mut command = Command::new(&self.command[0]);
            // The first value of an option counts, so the user's own come first. No terminal: it would rewrite bytes.
            command.args(&self.command[1..]).args(["-T", "-o", "BatchMode=yes", "-o"]);
            command.arg(format!("ConnectTimeout={}", placement.wait.as_secs().clamp(1, 20)));
            command.args(host.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
            command.args(["--", &host.destination, &binary]).args(placement.arguments());
            let namesakes = |names: &[String]| names.iter().filter(|name| **name == host.name()).count();
            let name = match namesakes(&names) {
                1 => host.name(),
                _ => format!("{}#{}", host.name(), namesakes(&names[..=index])),
            };
            Launcher { name, node: None, command }
        };
        hosts.iter().enumerate().map(launcher).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::generators::On;

    #[test]
    fn generators_go_round_the_hosts_and_a_path_stays_one_word() {
        let hosts = ["ssh://me%40corp@gen1:2222", "ssh://[::1]"].map(|host| host.parse().unwrap()).to_vec();
        let ssh = Ssh { hosts, command: vec!["ssh".to_owned()], binary: "~/my tools/loadline; x".to_owned() };
        let launchers = ssh.launchers(&Placement { count: 3, on: On::Local, wait: Duration::from_secs(5) });
        assert_eq!(launchers.iter().map(|it| &it.name).collect::<Vec<_>>(), ["gen1:2222#1", "::1", "gen1:2222#2"]);
        let words: Vec<_> = launchers[0].command.get_args().map(|word| word.to_str().unwrap()).collect();
        assert!(
            words.join(" ").ends_with("-p 2222 -- me@corp@gen1 './my tools/loadline; x' generator --wait=20s"),
            "{words:?}"
        );
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in ["gen1", "http://gen1", "ssh://", "ssh://-oProxyCommand=x", "ssh://a:b@gen1", "ssh://gen1/bin"] {
            assert!(text.parse::<SshHost>().is_err(), "{text}");
        }
    }
}
