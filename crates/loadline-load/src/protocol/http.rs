//! An HTTP step: the request, any redirects, and the checks of the last response.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use loadline_config::{
    check::Reply,
    http::{HttpSpec, RequestTemplate},
    template::{Scope, Values},
    yaml::{At, Short, YamlError},
};
use loadline_core::{failure, record::Unit};
use loadline_net::{
    Failure, Request, Response, Trace,
    redirect::{self, MOST_REDIRECTS},
};

use super::{FromSpec, Protocol};
use crate::{
    Step,
    executor::{Exchange, Executor, OperationRun},
};

impl FromSpec for RequestTemplate {
    type Spec = Short<HttpSpec>;

    fn from_spec(spec: &At<Self::Spec>, scope: &Scope) -> Result<Self, YamlError> {
        Self::compile(spec, scope)
    }
}

impl Protocol for RequestTemplate {
    type Shared = ();
    type Local = ();

    const UNIT: Unit = Unit::Requests;

    fn request(&self) -> Option<&RequestTemplate> {
        Some(self)
    }

    async fn run(
        &self,
        executor: &Executor,
        step: &Step,
        trace: &Trace,
        run: &mut OperationRun<'_>,
    ) -> Result<(), Failure> {
        let (response, body) = exchange(self, Body::Read, executor, step, trace, run).await?;
        executor.compare_reply(&response, step, trace, run);
        Ok(step.examine(Reply { headers: &checked_headers(&response, step), body: &body }, &mut run.values)?)
    }
}

/// What is done with the body of the response that the step accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Body {
    /// It is kept only if a check, a capture or a probe needs it.
    Read,
    LeftUnread,
}

/// Sends a request and follows its redirects, up to a response whose status the step accepts.
pub(super) async fn exchange(
    template: &RequestTemplate,
    wanted: Body,
    executor: &Executor,
    step: &Step,
    trace: &Trace,
    run: &mut OperationRun<'_>,
) -> Result<(Response, Bytes), Failure> {
    let mut request = render(template, run.bearer.take(), &mut run.values)?;
    for _ in 0..=MOST_REDIRECTS {
        let with_cookies = run.jar.as_ref().and_then(|jar| jar.attach(&request));
        let sent: &Request = with_cookies.as_deref().unwrap_or(&request);
        let mut response = executor.client.send(sent, trace).await?;
        let status = response.status();
        let follows = template.follow_redirects && redirect::is_redirect(status);
        let is_accepted = !follows && step.check.accepts_status(status);
        let body = if is_accepted && wanted == Body::LeftUnread {
            Bytes::new()
        } else if run.log().is_some() || (is_accepted && step.needs_body()) {
            response.bytes(trace).await?
        } else {
            response.discard(trace).await.map(|()| Bytes::new())?
        };
        if let Some(jar) = &mut run.jar {
            jar.store(&response, &sent.url);
        }
        if let Some(log) = run.log() {
            log.push(Exchange::new(sent, &response, body.clone()));
        }
        if is_accepted {
            return Ok((response, body));
        } else if follows {
            request = Cow::Owned(redirect::follow(&request, status, response.header("location"))?);
        } else if redirect::is_redirect(status) && !step.check.expects_status() {
            let remedy = "(in a plan, `follow_redirects` or `check.status`)";
            return Err(Failure::because(
                failure::REDIRECT,
                format_args!(
                    "status {status}; follow it with -L, or measure it with --expect-status {status} {remedy}"
                ),
            ));
        } else {
            return Err(Failure::Status(status));
        }
    }
    Err(failure::TOO_MANY_REDIRECTS.into())
}

pub(super) fn render<'a>(
    template: &'a RequestTemplate,
    bearer: Option<HeaderValue>,
    values: &mut Values,
) -> Result<Cow<'a, Request>, Failure> {
    let mut request = match template.constant() {
        Some(request) => Cow::Borrowed(request),
        None => Cow::Owned(template.render(values)?),
    };
    if let Some(bearer) = bearer {
        request.to_mut().headers.insert(header::AUTHORIZATION, bearer);
    }
    Ok(request)
}

/// Empty unless the step reads them.
pub(super) fn checked_headers(response: &Response, step: &Step) -> HeaderMap {
    if !step.needs_headers() {
        return HeaderMap::new();
    }
    let field =
        |(name, value): (&str, _)| Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value).ok()?));
    response.headers().into_iter().filter_map(field).collect()
}
