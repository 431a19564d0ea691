//! An HTTP step: the request, any redirects, and the checks of the last response.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use loadline_plan::{Action, Request, Step, check::Reply, http::RequestTemplate, template::Values};

use super::{Exchange, Performer, Run};
use crate::{
    Failure, Response, Trace,
    redirect::{self, MOST_REDIRECTS},
};

impl Performer {
    pub(super) async fn http(
        &self,
        template: &RequestTemplate,
        bearer: Option<HeaderValue>,
        step: &Step,
        trace: &Trace,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        let mut request = render(template, bearer, &mut run.values)?;
        for _ in 0..=MOST_REDIRECTS {
            let with_cookies = run.jar.as_ref().and_then(|jar| jar.attach(&request));
            let sent: &Request = with_cookies.as_deref().unwrap_or(&request);
            let mut response = self.client.send(sent, trace).await?;
            let status = response.status();
            let follows = template.follow_redirects && redirect::is_redirect(status);
            let is_accepted = !follows && step.check.accepts_status(status);
            let is_stream = is_accepted && matches!(step.action, Action::Sse(_));
            let body = if is_stream {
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
                let headers = if step.needs_headers() { header_map(&response) } else { HeaderMap::new() };
                if let Action::Sse(stream) = &step.action {
                    return Box::pin(self.sse(response, headers, &stream.until, step, trace, run)).await;
                }
                self.compare_reply(&response, step, trace, run);
                return Ok(step.examine(Reply { headers: &headers, body: &body }, &mut run.values)?);
            } else if follows {
                request = Cow::Owned(redirect::follow(&request, status, response.header("location"))?);
            } else if redirect::is_redirect(status) && !step.check.expects_status() {
                let remedy = "(in a plan, `follow_redirects` or `check.status`)";
                return Err(Failure::because(
                    "redirect",
                    format_args!(
                        "status {status}; follow it with -L, or measure it with --expect-status {status} {remedy}"
                    ),
                ));
            } else {
                return Err(Failure::Status(status));
            }
        }
        Err(Failure::class("too_many_redirects"))
    }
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

fn header_map(response: &Response) -> HeaderMap {
    let field =
        |(name, value): (&str, _)| Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value).ok()?));
    response.headers().into_iter().filter_map(field).collect()
}
