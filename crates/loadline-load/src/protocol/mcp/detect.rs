//! Finds out once, before anything is measured, how a server speaks and which tools it has.

use std::{
    rc::Rc,
    sync::{Arc, Mutex},
    time::Duration,
};

use loadline_config::yaml::unknown;
use loadline_core::failure;
use loadline_net::{Failure, Request, Trace, lock};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    background::Background,
    message::{ReplyKind, RpcRequest, invalid},
    session::McpSession,
    stdio::Process,
    streamable::StreamSupport,
    tool::{Prompt, Tool, list},
};
use crate::protocol::{
    PrepareError, Server,
    mcp::{McpServer, Revision, ServerCommand, Sessions, Transport},
};

/// Errors that only a stateless server gives: a header that does not match, and a missing capability.
const STATELESS_ERRORS: [i64; 2] = [-32020, -32021];
/// A failing process may write its reason just after it closes its output.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub struct Detected {
    pub transport: Transport,
    pub revision: Revision,
    /// The server's own name and version.
    pub name: Option<String>,
    tools: Vec<Tool>,
    /// Absent if they could not be listed, which matters to no other call.
    prompts: Option<Vec<Prompt>>,
    pub(super) sessions: Sessions,
    pub(super) offer: StreamSupport,
    pub(super) process: Option<Arc<Process>>,
}

impl Detected {
    pub fn tool(&self, name: &str) -> Result<&Tool, PrepareError> {
        let unknown = || PrepareError::Unsuited(unknown("MCP tool", name, self.tools.iter().map(|tool| &tool.name)));
        self.tools.iter().find(|tool| tool.name == name).ok_or_else(unknown)
    }

    pub fn check_has_prompt(&self, name: &str) -> Result<(), PrepareError> {
        match &self.prompts {
            Some(prompts) if prompts.iter().all(|prompt| prompt.name != name) => {
                Err(PrepareError::Unsuited(unknown("MCP prompt", name, prompts.iter().map(|prompt| &prompt.name))))
            }
            _ => Ok(()),
        }
    }

    /// Each of the `threads` holds a session of a pool, however small that is.
    pub fn server(&self, threads: u32) -> Server {
        let sessions = match self.transport {
            Transport::Stdio => "one process".to_owned(),
            _ if self.revision.is_stateless() => "stateless".to_owned(),
            _ => match self.sessions {
                Sessions::Pooled(count) => Sessions::Pooled(count.max(threads)).to_string(),
                per_call => per_call.to_string(),
            },
        };
        let Self { transport, revision, .. } = self;
        let mut description = format!(
            "MCP server: {}\nTransport: {} ({}), revision {revision}\nSessions: {sessions}\n\
             Tools: {} (? marks an optional argument)\n",
            self.name.as_deref().unwrap_or("unnamed"),
            transport.name(),
            transport.title(),
            self.tools.len()
        );
        description.extend(self.tools.iter().map(Tool::describe));
        let prompts: Vec<_> = self.prompts.iter().flatten().map(|prompt| prompt.name.as_str()).collect();
        description.extend((!prompts.is_empty()).then(|| format!("Prompts: {}\n", prompts.join(", "))));
        let facts = [("transport", transport.name()), ("revision", revision.name()), ("sessions", &sessions)];
        let facts = facts.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Server { pid: self.process.as_ref().map(|process| process.id()), facts, description }
    }

    /// Refuses a server that gives an idle client nothing to hold.
    pub fn check_can_idle(&self) -> Result<(), PrepareError> {
        let why = "this MCP server offers no GET stream, so an idle client holds nothing open; measure a tool instead";
        let can_idle =
            self.transport == Transport::Sse || self.revision.is_stateless() || self.offer != StreamSupport::Refuses;
        can_idle.then_some(()).ok_or_else(|| PrepareError::Unsuited(why.into()))
    }
}

/// Set by whichever thread first meets the server.
type Detection = Arc<OnceCell<Arc<Detected>>>;

/// Dropping it ends the servers that were started over stdio.
#[derive(Default)]
pub struct Detections(Mutex<Vec<(Arc<McpServer>, Detection)>>);

impl Detections {
    pub fn of(&self, server: &Arc<McpServer>) -> Detection {
        let mut servers = lock(&self.0);
        if let Some((_, known)) = servers.iter().find(|(known, _)| known.is_same(server)) {
            return known.clone();
        }
        let detection = Detection::default();
        servers.push((server.clone(), detection.clone()));
        detection
    }

    pub fn all(&self) -> Vec<Arc<Detected>> {
        lock(&self.0).iter().filter_map(|(_, detection)| detection.get().cloned()).collect()
    }
}

pub struct Detector<'a> {
    pub server: &'a McpServer,
    pub background: &'a Rc<Background>,
}

impl Detector<'_> {
    pub async fn over_http(&self, base: &Request) -> Result<Detected, Failure> {
        let mut attempts = Vec::new();
        if self.server.transport != Some(Transport::Sse) {
            attempts.extend(self.revisions().map(|revision| (Transport::Http, revision)));
        }
        if self.server.transport != Some(Transport::Http) {
            let handshakes = self.revisions().filter(|revision| !revision.is_stateless());
            attempts.extend(handshakes.map(|revision| (Transport::Sse, revision)));
        }
        let mut failures: Vec<(Transport, Failure)> = Vec::new();
        for (transport, revision) in attempts {
            let greeted = self.in_time(async {
                let session = McpSession::over_http(self.background, transport, base, revision).await?;
                Ok((self.greet(&session).await?, session))
            });
            match greeted.await {
                Ok((greeting, session)) => return self.survey(transport, greeting, session, None).await,
                Err(failure) if !may_be_another_dialect(&failure, revision) => return Err(failure),
                Err(failure) => {
                    // The handshake's failure says more than that of a request which most servers do not know.
                    failures.retain(|(earlier, _)| *earlier != transport);
                    failures.push((transport, failure));
                }
            }
        }
        let tried: Vec<_> =
            failures.iter().map(|(transport, why)| format!("as {}, {why}", transport.title())).collect();
        Err(Failure::because(super::NOT_MCP, tried.join("; ")))
    }

    pub async fn over_stdio(&self, command: &ServerCommand) -> Result<Detected, Failure> {
        let mut process = self.start(command)?;
        let mut revisions = self.revisions().peekable();
        let failure = loop {
            let revision = revisions.next().expect("the loop ends with the last revision");
            let session = McpSession::over_stdio(self.background, process.clone(), revision);
            match self.in_time(self.greet(&session)).await {
                Ok(greeting) => return self.survey(Transport::Stdio, greeting, session, Some(process)).await,
                Err(failure) if revisions.peek().is_none() => break failure,
                Err(failure) if [super::JSONRPC_ERROR, super::INVALID_REPLY].contains(&failure.class()) => {}
                // It died of a request that it did not know, or may yet answer it.
                Err(_) => {
                    drop((session, process));
                    process = self.start(command)?;
                }
            }
        };
        tokio::time::sleep(LAST_WORDS).await;
        Err(match process.log() {
            log if log.is_empty() => failure,
            log => Failure::because(super::NOT_MCP, format_args!("{failure}. Its standard error ends:\n{log}\n")),
        })
    }

    fn start(&self, command: &ServerCommand) -> Result<Arc<Process>, Failure> {
        let process = Process::start(command, self.background.max_message).map(Arc::new);
        process.map_err(|error| Failure::because(super::NOT_MCP, format_args!("it cannot be started: {error}")))
    }

    /// The revisions to ask for, in order.
    fn revisions(&self) -> impl Iterator<Item = Revision> {
        let pinned = self.server.revision;
        [pinned.unwrap_or(Revision::STATELESS)].into_iter().chain(pinned.is_none().then_some(Revision::LAST_HANDSHAKE))
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::time::timeout(self.background.timeout, work).await.unwrap_or(Err(Failure::Timeout))
    }

    /// Succeeds if the server speaks the session's era.
    async fn greet(&self, session: &McpSession) -> Result<Introduction, Failure> {
        let (client, trace, asked) = (&self.background.client, Trace::default(), session.revision());
        if !asked.is_stateless() {
            let greeting = session.initialize(client, &trace).await?;
            return match session.revision() {
                chosen if self.server.revision.is_some_and(|pinned| pinned != chosen) => Err(Failure::because(
                    super::NOT_MCP,
                    format_args!("it speaks revision {chosen}, not the pinned {asked}"),
                )),
                _ => Ok(Introduction::new(&greeting.server_info, &greeting.capabilities)),
            };
        }
        let reply = session.request(client, &RpcRequest::new(asked, "server/discover", &[]), &trace).await?;
        if matches!(reply.verdict, ReplyKind::Error(code) if STATELESS_ERRORS.contains(&code)) {
            return Ok(Introduction::default());
        }
        let result: Value = reply.parse()?;
        if !result["supportedVersions"].as_array().is_some_and(|all| all.iter().any(|known| known == asked.name())) {
            return Err(invalid(format_args!("the server does not list revision {asked}")));
        }
        let info = result["_meta"].get("io.modelcontextprotocol/serverInfo").unwrap_or(&result["serverInfo"]);
        Ok(Introduction::new(info, &result["capabilities"]))
    }

    async fn survey(
        &self,
        transport: Transport,
        Introduction { name, has_prompts }: Introduction,
        session: McpSession,
        process: Option<Arc<Process>>,
    ) -> Result<Detected, Failure> {
        let tools = self.in_time(Tool::list(&session, &self.background.client)).await;
        let prompts = match has_prompts {
            true => self.in_time(list(&session, &self.background.client, "prompts/list", "prompts")).await.ok(),
            false => None,
        };
        let (revision, offer) = (session.revision(), session.offer().await);
        session.close().await;
        Ok(Detected {
            transport,
            revision,
            name,
            tools: tools?,
            prompts,
            sessions: self.server.sessions,
            offer,
            process,
        })
    }
}

/// What a server says of itself.
#[derive(Default)]
struct Introduction {
    name: Option<String>,
    has_prompts: bool,
}

impl Introduction {
    fn new(info: &Value, capabilities: &Value) -> Self {
        let version = info["version"].as_str().unwrap_or_default();
        let name = info["name"].as_str().map(|name| format!("{name} {version}").trim().to_owned());
        Self { name, has_prompts: capabilities.get("prompts").is_some() }
    }
}

/// Whether asking in another way could go better.
fn may_be_another_dialect(failure: &Failure, asked: Revision) -> bool {
    match failure {
        Failure::Status(401 | 403)
        | Failure::Missed(_)
        | Failure::Withdrawn
        | Failure::Auth(_)
        | Failure::Relayed(_) => false,
        Failure::Status(_) => true,
        // A server may ignore a method that it does not know.
        Failure::Timeout => asked.is_stateless(),
        Failure::Other { class, .. } => !class.is_unsent() && ![failure::REDIRECT, super::NOT_MCP].contains(class),
    }
}
