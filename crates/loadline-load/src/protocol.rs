//! What a protocol must provide, and the one enum that dispatches to them.

pub mod http;
pub mod mcp;
pub mod sse;

use std::{sync::Arc, time::Duration};

use futures_util::future::LocalBoxFuture;
use loadline_config::{
    http::{OAuth, RequestTemplate},
    template::Scope,
    yaml::{At, YamlError},
};
use loadline_core::{
    failure::{self, Class, Described},
    record::{Facts, Unit},
    tally::Timing,
};
use loadline_net::{Failure, Trace};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    Context, Operation, Step,
    executor::{Executor, OperationRun},
};

/// An action that a key of a step gives.
pub trait FromSpec: Sized {
    /// The key's value, as written.
    type Spec;

    fn from_spec(spec: &At<Self::Spec>, scope: &Scope) -> Result<Self, YamlError>;
}

/// Implemented by a protocol's action. Most of it has defaults that suit a plain request and its reply.
pub(crate) trait Protocol {
    /// What all threads know of its servers.
    type Shared: Default;
    /// What one thread keeps between calls, such as sessions.
    type Local: Default;

    const UNIT: Unit;
    /// Beside those that all protocols share.
    const CLASSES: Described = &[];
    /// What it records beside the timings of a request, for objectives to be set on.
    const TIMINGS: &[Timing] = &[];

    /// The URL and credentials. Absent if it does not go over the network.
    fn request(&self) -> Option<&RequestTemplate>;

    /// Carries out one step. The caller keeps its timeout. In an idle stage, it leaves what it has opened in `run.held`.
    async fn run(
        &self,
        executor: &Executor,
        step: &Step,
        trace: &Trace,
        run: &mut OperationRun<'_>,
    ) -> Result<(), Failure>;

    /// How long it stays open by our own choice.
    fn listening_time(&self) -> Option<Duration> {
        None
    }

    /// Refuses checks and captures that its replies could never meet.
    fn check_step(&self, _: &Step) -> Result<(), &'static str> {
        Ok(())
    }

    fn check_can_idle(&self) -> Result<(), &'static str> {
        Err("an idle operation ends with an `sse` or `mcp` step, which is held open")
    }

    /// Refuses to be sent by several generators.
    fn check_can_divide(&self) -> Result<(), &'static str> {
        Ok(())
    }

    /// Does before the load what no call should pay for, and refuses what the server lacks.
    async fn prepare(&self, _: &Executor, _: &Operation, _: Purpose) -> Result<(), PrepareError> {
        Ok(())
    }

    /// Ends what a thread still holds.
    async fn close(_: &Self::Local) {}

    /// The servers that have been met, by a run of so many threads in all.
    fn servers(_: &Self::Shared, _threads: u32) -> Vec<Server> {
        Vec::new()
    }

    /// A row of a report for [`Server::facts`]: its title and its text.
    fn describe(_: &Facts, _: Unit) -> Option<(&'static str, String)> {
        None
    }
}

/// What a step is being prepared for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Only to learn about its server.
    Survey,
    Calls,
    /// To be held open.
    Idle,
}

/// An open session of an idle stage.
pub(crate) trait Held {
    /// Resolves if the target ends it, with how.
    fn lost(&mut self) -> LocalBoxFuture<'_, Failure>;

    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// What has been learned of a server.
pub struct Server {
    /// Its process, if Loadline started it.
    pub pid: Option<u32>,
    /// For the report, so with no text of the server's.
    pub facts: Facts,
    /// What `probe` shows.
    pub description: String,
}

/// Why a server cannot be measured.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    #[error("cannot speak {protocol} with {server}: {problem}; {remedy}")]
    Unusable { protocol: &'static str, server: String, problem: String, remedy: &'static str },
    /// The server works, but has nothing like what was asked for.
    #[error("{0}")]
    Unsuited(String),
}

/// Evaluates a call on whichever protocol's action this is.
macro_rules! forward {
    ($action:expr, $($variant:ident)*, |$inner:ident| $call:expr) => {
        match $action { $(Action::$variant($inner) => $call,)* }
    };
}

macro_rules! protocols {
    ($($key:ident: $variant:ident($action:ty),)*) => {
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub enum Action { $($variant($action),)* }

        #[derive(Default)]
        pub(crate) struct SharedState { $(pub $key: <$action as Protocol>::Shared,)* }

        #[derive(Default)]
        pub(crate) struct LocalState { $(pub $key: <$action as Protocol>::Local,)* }

        $(impl From<$action> for Action {
            fn from(action: $action) -> Self { Self::$variant(action) }
        })*

        impl Action {
            /// The keys of a step that give one.
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];

            pub fn unit(&self) -> Unit { match self { $(Self::$variant(_) => <$action>::UNIT,)* } }
            fn own_timings(&self) -> &'static [Timing] { match self { $(Self::$variant(_) => <$action>::TIMINGS,)* } }
            fn request(&self) -> Option<&RequestTemplate> { forward!(self, $($variant)*, |it| it.request()) }
            pub fn listening_time(&self) -> Option<Duration> { forward!(self, $($variant)*, |it| it.listening_time()) }

            pub fn check_step(&self, step: &Step) -> Result<(), &'static str> {
                forward!(self, $($variant)*, |it| it.check_step(step))
            }

            pub fn check_can_idle(&self) -> Result<(), &'static str> {
                forward!(self, $($variant)*, |it| it.check_can_idle())
            }

            pub fn check_can_divide(&self) -> Result<(), &'static str> {
                forward!(self, $($variant)*, |it| it.check_can_divide())
            }

            pub(crate) async fn prepare(&self, on: &Executor, of: &Operation, to: Purpose) -> Result<(), PrepareError> {
                forward!(self, $($variant)*, |it| it.prepare(on, of, to).await)
            }

            pub(crate) async fn run(&self, on: &Executor, step: &Step, trace: &Trace, run: &mut OperationRun<'_>) -> Result<(), Failure> {
                forward!(self, $($variant)*, |it| it.run(on, step, trace, run).await)
            }
        }

        impl LocalState {
            pub async fn close(&self) { $(<$action>::close(&self.$key).await;)* }
        }

        impl Context {
            /// The servers that have been met, under their protocol's key. Those that were started end with this.
            pub fn servers(&self, threads: u32) -> Vec<(&'static str, Vec<Server>)> {
                let all = [$((stringify!($key), <$action>::servers(&self.protocols.$key, threads))),*];
                all.into_iter().filter(|(_, servers)| !servers.is_empty()).collect()
            }
        }

        /// A row of a report for the facts that the protocol with this key has recorded.
        pub fn describe(key: &str, facts: &Facts, unit: Unit) -> Option<(&'static str, String)> {
            match key { $(stringify!($key) => <$action>::describe(facts, unit),)* _ => None }
        }

        /// Every built-in class of failure but the statuses, with its advice.
        pub fn classes() -> impl Iterator<Item = &'static (Class, &'static str)> {
            [failure::CLASSES, $(<$action>::CLASSES),*].into_iter().flatten()
        }
    };
}

protocols! {
    http: Http(RequestTemplate),
    sse: Sse(sse::SseStream),
    mcp: Mcp(mcp::McpCall),
}

impl Action {
    /// A URL at the origin that the action goes to, if that is known before the run.
    pub fn known_url(&self) -> Option<&Url> {
        self.request()?.known_url()
    }

    /// What it records beside latency, for objectives to be set on.
    pub fn timings(&self) -> Vec<Timing> {
        let mut timings = vec![Timing::Wire];
        if self.request().is_some() {
            timings.extend([Timing::FirstByte, Timing::Connect]);
            timings.extend(self.known_url().is_none_or(|url| url.scheme() == "https").then_some(Timing::Tls));
        }
        [&timings, self.own_timings()].concat()
    }

    /// The grant whose token the action carries.
    pub fn oauth(&self) -> Option<&Arc<OAuth>> {
        self.request()?.oauth.as_ref()
    }
}

/// What a class of failure means, and what to do about it. A plan's own classes have none.
pub fn advice(class: &Class) -> Option<&'static str> {
    class.status_advice().or_else(|| classes().find(|(known, _)| known == class).map(|(_, advice)| *advice))
}
