//! How an MCP server is reached.

use std::path::PathBuf;

use loadline_config::http::RequestTemplate;
use loadline_net::authority;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::{Revision, Sessions, Transport};

#[derive(Debug, Serialize, Deserialize)]
pub struct McpServer {
    pub endpoint: Endpoint,
    /// These two are detected unless they are pinned.
    pub transport: Option<Transport>,
    #[serde(with = "As::<Option<DisplayFromStr>>")]
    pub revision: Option<Revision>,
    pub sessions: Sessions,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Endpoint {
    /// A GET that has the URL, and the headers that go with every message.
    Url(Box<RequestTemplate>),
    Command(ServerCommand),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerCommand {
    pub program: String,
    pub arguments: Vec<String>,
    pub directory: PathBuf,
}

impl ServerCommand {
    /// Splits words as a shell does, and does nothing else that a shell would.
    pub fn parse(text: &str, directory: PathBuf) -> Result<Self, &'static str> {
        let mut words = shlex::split(text).ok_or("a quote in the command is not closed")?.into_iter();
        let program = words.next().ok_or("the command is empty; give one such as 'python server.py'")?;
        let arguments: Vec<_> = words.collect();
        let is_shell = |word: &String| ["|", "&&", "||", ">", "<", "2>&1"].contains(&word.as_str());
        if program.split('/').next().is_some_and(|first| first.contains('=')) || arguments.iter().any(is_shell) {
            return Err("the command is run without a shell; write `env NAME=VALUE …` or `sh -c '…'`");
        }
        Ok(Self { program, arguments, directory })
    }
}

impl McpServer {
    pub fn new(
        endpoint: Endpoint,
        transport: Option<Transport>,
        revision: Option<Revision>,
        sessions: Option<Sessions>,
    ) -> Result<Self, &'static str> {
        let is_command = matches!(endpoint, Endpoint::Command(_));
        let varies = matches!(&endpoint, Endpoint::Url(request) if request.constant().is_none());
        let is_pooled = matches!(sessions, Some(Sessions::Pooled(_)));
        let refusals = [
            (
                transport.is_some_and(|transport| (transport == Transport::Stdio) != is_command),
                "the transport of a command is stdio, and that of a URL is http or sse",
            ),
            (
                transport == Some(Transport::Sse) && revision.is_some_and(Revision::is_stateless),
                "the stateless revision has no sse transport; pin http, or an earlier revision",
            ),
            (
                is_command && sessions.is_some_and(|sessions| sessions != Sessions::default()),
                "a command is one process and one session, which all calls share; drop the session policy",
            ),
            (
                varies && is_pooled,
                "the URL or a header differs between calls, so they cannot share sessions; use per-call",
            ),
        ];
        if let Some((_, why)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(why);
        }
        let sessions = if varies { Sessions::PerCall } else { sessions.unwrap_or_default() };
        Ok(Self { endpoint, transport, revision, sessions })
    }

    pub fn request(&self) -> Option<&RequestTemplate> {
        match &self.endpoint {
            Endpoint::Url(request) => Some(request),
            Endpoint::Command(_) => None,
        }
    }

    /// Whether two steps can share one detection, and the same sessions or process.
    pub fn is_same(&self, other: &Self) -> bool {
        let same_endpoint = match (&self.endpoint, &other.endpoint) {
            (Endpoint::Command(one), Endpoint::Command(other)) => one == other,
            (Endpoint::Url(one), Endpoint::Url(other)) => {
                one.constant().is_some() && one.constant() == other.constant() && one.oauth == other.oauth
            }
            _ => false,
        };
        let pins = |server: &Self| (server.transport, server.revision, server.sessions);
        std::ptr::eq(self, other) || (same_endpoint && pins(self) == pins(other))
    }

    /// The host and port, or the program's file name: what a report may show.
    pub fn label(&self) -> &str {
        match &self.endpoint {
            Endpoint::Url(request) => request.known_url().map_or("a captured URL", authority),
            Endpoint::Command(command) => command.program.rsplit('/').next().unwrap_or_default(),
        }
    }
}
