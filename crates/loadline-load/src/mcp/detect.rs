//! Finds out once, before anything is measured, how a server speaks and which tools it has.

use std::{rc::Rc, sync::Arc, time::Duration};

use loadline_core::record::McpRecord;
use loadline_plan::{
    Request,
    mcp::{Command, McpServer, Revision, Sessions, Transport},
};
use serde_json::Value;

use super::{
    background::Background,
    message::{Call, Verdict, invalid},
    session::Session,
    stdio::Process,
    streamable::Offer,
    tool::Tool,
};
use crate::{Failure, Trace};

/// Errors that only a stateless server gives: a header that does not match, and a missing capability.
const STATELESS_ERRORS: [i64; 2] = [-32020, -32021];
/// A failing process may write its reason just after it closes its output.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub struct Detected {
    pub transport: Transport,
    pub revision: Revision,
    /// The server's own name and version.
    pub name: Option<String>,
    pub tools: Vec<Tool>,
    pub(super) sessions: Sessions,
    pub(super) offer: Offer,
    pub(super) process: Option<Arc<Process>>,
}

impl Detected {
    /// The server's process, if we started it.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.id())
    }

    /// Each of the `threads` holds a session of a pool, however small that is.
    pub fn record(&self, threads: u32) -> McpRecord {
        let sessions = match self.transport {
            Transport::Stdio => "one process".to_owned(),
            _ if self.revision.is_stateless() => "stateless".to_owned(),
            _ => match self.sessions {
                Sessions::Pooled(count) => Sessions::Pooled(count.max(threads)).to_string(),
                per_call => per_call.to_string(),
            },
        };
        McpRecord { transport: self.transport.name().into(), revision: self.revision.to_string(), sessions }
    }

    /// Whether the server gives an idle client anything to hold.
    pub(super) fn can_idle(&self) -> bool {
        self.transport == Transport::Sse || self.revision.is_stateless() || self.offer != Offer::Refuses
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
                let session = Session::over_http(self.background, transport, base, revision).await?;
                Ok((self.greet(&session).await?, session))
            });
            match greeted.await {
                Ok((name, session)) => return self.survey(transport, name, session, None).await,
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
        Err(Failure::because("not_mcp", tried.join("; ")))
    }

    pub async fn over_stdio(&self, command: &Command) -> Result<Detected, Failure> {
        let mut process = self.start(command)?;
        let mut revisions = self.revisions().peekable();
        let failure = loop {
            let revision = revisions.next().expect("the loop ends with the last revision");
            let session = Session::over_stdio(self.background, process.clone(), revision);
            match self.in_time(self.greet(&session)).await {
                Ok(name) => return self.survey(Transport::Stdio, name, session, Some(process)).await,
                Err(failure) if revisions.peek().is_none() => break failure,
                Err(failure) if matches!(&*failure.name(), "jsonrpc_error" | "invalid_reply") => {}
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
            log => Failure::because("not_mcp", format_args!("{failure}. Its standard error ends:\n{log}\n")),
        })
    }

    fn start(&self, command: &Command) -> Result<Arc<Process>, Failure> {
        let process = Process::start(command, self.background.max_message).map(Arc::new);
        process.map_err(|error| Failure::because("not_mcp", format_args!("it cannot be started: {error}")))
    }

    /// The revisions to ask for, in order.
    fn revisions(&self) -> impl Iterator<Item = Revision> {
        let pinned = self.server.revision;
        [pinned.unwrap_or(Revision::STATELESS)].into_iter().chain(pinned.is_none().then_some(Revision::LAST_HANDSHAKE))
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::time::timeout(self.background.timeout, work).await.unwrap_or(Err(Failure::Timeout))
    }

    /// Succeeds if the server speaks the session's era. Returns its name.
    async fn greet(&self, session: &Session) -> Result<Option<String>, Failure> {
        let (client, trace, asked) = (&self.background.client, Trace::default(), session.revision());
        if !asked.is_stateless() {
            let greeting = session.initialize(client, &trace).await?;
            return match session.revision() {
                chosen if self.server.revision.is_some_and(|pinned| pinned != chosen) => Err(Failure::because(
                    "not_mcp",
                    format_args!("it speaks revision {chosen}, not the pinned {asked}"),
                )),
                _ => Ok(name(&greeting.server_info)),
            };
        }
        let reply = session.request(client, &Call::new(asked, "server/discover", &[]), &trace).await?;
        if matches!(reply.verdict, Verdict::Error(code) if STATELESS_ERRORS.contains(&code)) {
            return Ok(None);
        }
        let result: Value = reply.parse()?;
        if !result["supportedVersions"].as_array().is_some_and(|all| all.iter().any(|known| known == asked.name())) {
            return Err(invalid(format_args!("the server does not list revision {asked}")));
        }
        Ok(name(&result["_meta"]["io.modelcontextprotocol/serverInfo"]).or(name(&result["serverInfo"])))
    }

    async fn survey(
        &self,
        transport: Transport,
        name: Option<String>,
        session: Session,
        process: Option<Arc<Process>>,
    ) -> Result<Detected, Failure> {
        let tools = self.in_time(Tool::list(&session, &self.background.client)).await;
        let (revision, offer) = (session.revision(), session.offer().await);
        session.close().await;
        Ok(Detected { transport, revision, name, tools: tools?, sessions: self.server.sessions, offer, process })
    }
}

fn name(info: &Value) -> Option<String> {
    Some(format!("{} {}", info["name"].as_str()?, info["version"].as_str().unwrap_or_default()).trim().to_owned())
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
        Failure::Other { class, .. } => !matches!(
            *class,
            "connection_refused" | "connect" | "dns" | "tls" | "address_refused" | "redirect" | "not_mcp"
        ),
    }
}
