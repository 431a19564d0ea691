//! Opens and closes cases: a URL of their own at the receiver, a job at the sender, and the job's deletion.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use loadline_config::template::Value;
use loadline_history::{Case, ScenarioStatus, Scripted};
use loadline_net::Failure;
use loadline_plan::sender::{Api, SenderOperation};

use crate::{Hook, Job, Verifier, session::Session};

/// A case that executions can be added to.
pub(super) struct ActiveCase {
    /// The scenario's position, or `None` for the preflight.
    pub scenario: Option<usize>,
    pub job: Job,
    pub hook: Arc<Hook>,
    /// Indexes into the history's executions.
    pub members: RefCell<Vec<usize>>,
    /// Whether each execution's status is polled. If not, statuses are settled in bulk.
    pub polled: Cell<bool>,
    /// Why triggers failed: the first reason, and how many did.
    pub failures: RefCell<Option<(String, u64)>>,
    /// Set when more triggers could only fail in the same way.
    pub halted: Cell<bool>,
    pub status_error: RefCell<Option<String>>,
}

impl ActiveCase {
    pub fn number(&self) -> usize {
        self.hook.case as usize
    }
}

/// What a case is to be.
pub(super) struct Opening<'a> {
    pub label: String,
    pub script: Vec<Scripted>,
    /// Replaces the receiver's address.
    pub origin: Option<String>,
    /// Replaces the sender's `setup`.
    pub setup: Option<&'a SenderOperation>,
}

impl Opening<'_> {
    pub fn new(label: impl Into<String>, script: &[Scripted]) -> Self {
        Self { label: label.into(), script: script.into(), origin: None, setup: None }
    }

    pub fn accepting(label: impl Into<String>) -> Self {
        Self::new(label, &[Scripted::ACCEPT])
    }
}

impl Session<'_> {
    pub fn crowd(&self, open: &ActiveCase) {
        self.history.borrow_mut().cases[open.number()].is_crowded = true;
    }

    pub async fn open(&self, Opening { label, script, origin, setup }: Opening<'_>) -> Result<Rc<ActiveCase>, String> {
        let (sender, scenario, began_at) = (&self.remote.sender, self.scenario_name(), self.clock.now());
        let token = sender.takes_url.then(|| uuid::Uuid::new_v4().simple().to_string());
        token.iter().for_each(|token| self.remote.secrets.add(token));
        let origin = origin.as_ref().unwrap_or(&self.public_url);
        let url = token.as_ref().map_or(origin.clone(), |token| format!("{origin}/hook/{token}"));
        let name = format!("loadline-{}-{scenario}-{}", self.run_id, label.replace(' ', "-"));
        let texts = [("run_id", &self.run_id), ("scenario", &scenario), ("job_name", &name), ("callback_url", &url)];
        let texts = texts.into_iter().chain(sender.secrets.first().map(|secret| ("secret", secret)));
        let mut job = Job(texts.map(|(name, text)| (name.to_owned(), Value::text(text.clone()))).collect());
        // A reply that is meant to be held for longer gets a job that waits for it.
        let promised = sender.promises.reply_timeout;
        let held = script.iter().map(|reply| reply.delay).filter(|delay| *delay >= promised).max();
        let seconds = held.map_or(promised, |delay| delay + Duration::from_secs(3)).as_secs_f64().ceil() as u64;
        job.0.push(("reply_timeout_seconds".to_owned(), Value::number(seconds)));

        let mut secrets = sender.secrets.clone();
        if let Some(setup) = setup.or(self.remote.api().setup.as_ref()) {
            let _creating = self.creating.read().await;
            let reply = self.call(setup, &job).await;
            for (name, value) in &reply.captures {
                if name == "secret" {
                    secrets.push(value.clone());
                }
                if ["secret", "token", "key", "password"].iter().any(|word| name.contains(word)) {
                    self.remote.secrets.add(value);
                }
                job.0.push((name.clone(), Value::text(value.clone())));
            }
            // A set-up of several steps may have created something before it failed.
            if reply.failure.is_none() || !reply.captures.is_empty() {
                self.jobs.borrow_mut().push(job.clone());
            }
            self.require("setup", &reply).map_err(|why| match reply.status {
                Some(400 | 422) if setup.uses("callback_url") => format!(
                    "{why}; it may have refused the webhook URL {}, as senders that block loopback addresses do: \
                     give --receiver-public-url a host name that leads to --receiver-addr",
                    self.remote.secrets.redact(&url)
                ),
                _ => why,
            })?;
        }
        let verifier = sender.callback.scheme.as_ref().map(|scheme| Verifier::new(scheme, &secrets)).transpose()?;
        let case = Case {
            scenario,
            label,
            job_id: job.get("job_id").map(str::to_owned),
            target_url: self.remote.secrets.redact(&url),
            inbox: if sender.takes_url { self.history.borrow().cases.len() as u32 } else { 0 },
            script,
            concurrency: 1,
            began_at,
            ..Case::default()
        };
        let open = self.add_case(case, job, verifier);
        self.receiver.open(token.as_deref(), open.hook.clone());
        Ok(open)
    }

    /// Whether a job can be told how long to wait for a reply.
    pub fn sets_reply_timeout(&self) -> bool {
        let api = &self.remote.sender.instances[0];
        api.setup.iter().chain([&api.trigger]).any(|operation| operation.uses("reply_timeout_seconds"))
    }

    /// A case whose replies take --receiver-delay.
    pub fn delayed(&self, label: impl Into<String>) -> Opening<'static> {
        Opening::new(label, &[Scripted { delay: self.options.receiver_delay, ..Scripted::ACCEPT }])
    }

    /// Another case on the same job and URL.
    pub fn reopen(&self, earlier: &ActiveCase, label: &str) -> Rc<ActiveCase> {
        let case = self.history.borrow().cases[earlier.number()].clone();
        let case = Case { label: label.to_owned(), began_at: self.clock.now(), ended_at: None, ..case };
        self.add_case(case, earlier.job.clone(), earlier.hook.verifier.clone())
    }

    fn add_case(&self, case: Case, job: Job, verifier: Option<Verifier>) -> Rc<ActiveCase> {
        let cases = &mut self.history.borrow_mut().cases;
        let open = Rc::new(ActiveCase {
            scenario: self.current.get(),
            job,
            hook: Arc::new(Hook { case: cases.len() as u32, script: case.script.clone(), verifier }),
            members: RefCell::default(),
            polled: Cell::new(true),
            failures: RefCell::default(),
            halted: Cell::default(),
            status_error: RefCell::default(),
        });
        cases.push(case);
        self.cases.borrow_mut().push(open.clone());
        open
    }

    pub fn close(&self, open: &ActiveCase) {
        let mut history = self.history.borrow_mut();
        let case = &mut history.cases[open.number()];
        case.ended_at = Some(self.clock.now());
        if let Some((why, count)) = open.failures.take() {
            self.mark(ScenarioStatus::Failed, format!("{count} of the triggers of `{}` failed: {why}", case.label));
        }
    }

    /// Returns an error for each job that is left.
    pub async fn delete_jobs(&self) -> Vec<String> {
        let jobs = if self.options.keep_data { Vec::new() } else { self.jobs.take() };
        let (mut errors, mut timeouts) = (Vec::new(), 0);
        for job in jobs {
            self.current.set(self.scenarios.borrow().iter().position(|it| Some(&*it.name) == job.get("scenario")));
            // A sender that has frozen would otherwise hold up the report by a timeout for each job.
            let failure = if timeouts < self.remote.sender.instances.len() {
                let teardown = async |api: &Api| Some(self.call(api.teardown.as_ref()?, &job).await);
                let Some(reply) = self.remote.at_any(teardown).await else { break };
                timeouts += usize::from(reply.failure == Some(Failure::Timeout));
                self.remote.explain(&reply)
            } else {
                Some("the sender has stopped answering".to_owned())
            };
            let name = job.get("job_id").or(job.get("job_name")).unwrap_or_default();
            errors.extend(failure.map(|why| format!("The job {name} was not deleted: {why}.")));
        }
        errors
    }
}
