//! HTTP requests as files describe them, and the templates that they become.

mod auth;
mod body;
mod location;
mod target;

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method, header};
use loadline_net::{DEFAULT_HEADERS, Request, basic_auth, parse_header_name, parse_method};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr, Same};
use url::Url;

use self::{auth::Auth, body::PartSpec, location::Location};
pub use self::{auth::AuthSpec, body::FORM, target::Target};
pub use self::{auth::OAuth, target::TargetSpec};
use crate::{
    template::{Escape, RenderError, Scope, Template, Values},
    yaml::{At, Map, Node, Short, Text, YamlError},
};

const HEADER_LIMIT: usize = 1000;

/// An HTTP request. A URL on its own is short for a GET.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSpec {
    /// By default GET, or POST with a body.
    method: Option<At<String>>,
    /// Values in it are percent-encoded.
    url: At<String>,
    /// Added to the URL's query. A list repeats the name.
    #[serde(default)]
    query: Map<At<Node>>,
    /// A list repeats a header, and null removes one that is sent by default.
    #[serde(default)]
    headers: Map<At<Node>>,
    /// Replaces the target's. `none` sends no credentials.
    auth: Option<At<Short<AuthSpec>>>,
    /// A JSON body.
    json: Option<At<Node>>,
    /// A URL-encoded form. A list repeats the name.
    form: Option<Map<At<Node>>>,
    /// A multipart form: for each name, its text or a part.
    multipart: Option<Map<At<Short<PartSpec>>>>,
    /// A text body. Values in it are escaped if the content-type is JSON, XML or a form.
    body: Option<Text>,
    /// A file to send byte for byte, relative to this one.
    body_file: Option<At<String>>,
    /// By default a redirect is a failure.
    #[serde(default)]
    follow_redirects: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RequestTemplate {
    /// All that is the same in every run.
    fixed: Request,
    location: Option<Location>,
    #[serde(with = "As::<Vec<(DisplayFromStr, Same)>>")]
    headers: Vec<(HeaderName, Template)>,
    /// `user:password`.
    basic: Option<Template>,
    body: Option<Template>,
    /// The sender adds this grant's token as the `authorization` header.
    pub oauth: Option<Arc<OAuth>>,
    pub follow_redirects: bool,
}

impl HttpSpec {
    pub fn get(url: At<String>, headers: Map<At<Node>>, auth: Option<At<Short<AuthSpec>>>) -> Self {
        Self { url, headers, auth, ..Self::default() }
    }

    pub fn compile(&self, scope: &Scope) -> Result<RequestTemplate, YamlError> {
        let location = Location::compile(self.url.text(), &self.query, scope)?;
        let target = location.target.as_deref().and_then(|name| scope.target(name)?.spec);
        let mut headers: Vec<_> = DEFAULT_HEADERS.map(|(name, value)| (name, Template::fixed(value))).into();
        let mut basic = location.credentials.clone().map(Template::fixed);
        let mut oauth = None;
        // The request's own settings replace its target's, whether they come as `auth` or as a header.
        let layers = target.map(|target| (&target.auth, &target.headers)).into_iter();
        for (auth, given) in layers.chain([(&self.auth, &self.headers)]) {
            let names: Vec<_> = given.iter().map(|(name, _)| header_name(name)).collect::<Result<_, _>>()?;
            if auth.is_some() || names.contains(&header::AUTHORIZATION) {
                (basic, oauth) = (None, None);
                headers.retain(|(name, _)| name != header::AUTHORIZATION);
            }
            headers.retain(|(name, _)| !names.contains(name));
            match auth.as_ref().map(|auth| (auth, names.contains(&header::AUTHORIZATION))) {
                Some((auth, true)) => return Err(auth.error("give `auth` or an authorization header, not both")),
                Some((auth, false)) => match Auth::compile(auth, scope)? {
                    Auth::None => {}
                    Auth::Header(value) => headers.push((header::AUTHORIZATION, value)),
                    Auth::Basic(credentials) => basic = Some(credentials),
                    Auth::Grant(grant) => oauth = Some(grant),
                },
                None => {}
            }
            for (name, (_, values)) in names.iter().zip(given.iter()) {
                for value in values.items().iter().filter(|value| value.value != Node::Null) {
                    let text = scope.source().scalar(value.as_ref())?;
                    headers.push((name.clone(), scope.template(text.text(), Escape::Header)?));
                }
            }
        }
        if headers.len() > HEADER_LIMIT {
            return Err(self.url.error(format!("a request has at most {HEADER_LIMIT} headers")));
        }
        let body = body::compile(self, &mut headers, scope)?;
        let method = match &self.method {
            Some(method) => method.span.holding(scope.constant(method.text())?).parse_with(parse_method)?,
            None if body.is_some() => Method::POST,
            None => Method::GET,
        };
        let request = RequestTemplate {
            fixed: Request::new(method, location.known.clone().unwrap_or_else(location::placeholder)),
            location: Some(location),
            headers,
            basic,
            body,
            oauth,
            follow_redirects: self.follow_redirects,
        };
        request.settle().map_err(|error| self.url.error(error))
    }
}

fn header_name(name: &At<String>) -> Result<HeaderName, YamlError> {
    match name.parse_with(parse_header_name)? {
        header::CONTENT_LENGTH => Err(name.error("content-length comes from the body; remove it")),
        name => Ok(name),
    }
}

impl RequestTemplate {
    pub fn fixed(request: Request, follow_redirects: bool) -> Self {
        let headers = Vec::new();
        Self { fixed: request, location: None, headers, basic: None, body: None, oauth: None, follow_redirects }
    }

    /// Asks for `media_type`, unless the user has asked for something in particular.
    pub fn accepting(mut self, media_type: &'static str) -> Self {
        if let Some(accept) = self.fixed.headers.get_mut(header::ACCEPT).filter(|accept| *accept == "*/*") {
            *accept = HeaderValue::from_static(media_type);
        }
        self
    }

    /// Compiles either form of an `http:` key.
    pub fn compile(spec: &At<Short<HttpSpec>>, scope: &Scope) -> Result<Self, YamlError> {
        match &spec.value {
            Short::Full(full) => full.compile(scope),
            Short::Value(url) => {
                let url = scope.source().scalar(spec.span.holding(url))?.value.into();
                HttpSpec { url: spec.span.holding(url), ..HttpSpec::default() }.compile(scope)
            }
        }
    }

    /// Renders the constant parts once, and keeps only the others as templates.
    fn settle(mut self) -> Result<Self, RenderError> {
        let is_constant = |template: &mut Template| template.constant().is_some();
        let constant = Self {
            location: self.location.take_if(|location| location.is_constant()),
            headers: self.headers.extract_if(.., |(_, value)| is_constant(value)).collect(),
            basic: self.basic.take_if(is_constant),
            body: self.body.take_if(is_constant),
            ..Self::fixed(self.fixed, false)
        };
        Ok(Self { fixed: constant.render(&mut Values::new(0, 0))?, ..self })
    }

    /// The request, if it is the same in every run.
    pub fn constant(&self) -> Option<&Request> {
        let varies = self.location.is_some() || !self.headers.is_empty() || self.basic.is_some() || self.body.is_some();
        (!varies).then_some(&self.fixed)
    }

    /// A URL at the origin that the request goes to, unless an earlier step captures that.
    pub fn known_url(&self) -> Option<&Url> {
        self.location.as_ref().map_or(Some(&self.fixed.url), |location| location.known.as_ref())
    }

    pub fn render(&self, values: &mut Values) -> Result<Request, RenderError> {
        let url = self.location.as_ref().map_or_else(|| Ok(self.fixed.url.clone()), |url| url.render(values))?;
        let mut headers = self.fixed.headers.clone();
        for (name, template) in &self.headers {
            let value = template.render(values)?;
            headers.append(name, header_value(value.slice_ref(value.trim_ascii()))?);
        }
        if let Some(credentials) = &self.basic {
            headers.insert(header::AUTHORIZATION, header_value(basic_auth(&credentials.render(values)?).into())?);
        }
        let body = self.body.as_ref().map_or_else(|| Ok(self.fixed.body.clone()), |body| body.render(values))?;
        Ok(Request { method: self.fixed.method.clone(), url, headers, body })
    }
}

fn header_value(bytes: bytes::Bytes) -> Result<HeaderValue, RenderError> {
    HeaderValue::from_maybe_shared(bytes).map_err(|_| RenderError::Control)
}
