//! Credentials: bearer tokens, basic authentication and OAuth's client credentials grant.

use std::sync::Arc;

use http::{HeaderValue, Method, header};
use loadline_net::{Address, DEFAULT_HEADERS, Request, basic_auth};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::{
    template::{Builder, Escape, Scope, Template},
    yaml::{At, Map, Node, Short, Text, YamlError},
};

/// One way to authenticate.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthSpec {
    /// A token, sent as `authorization: Bearer …`.
    bearer: Option<Text>,
    basic: Option<BasicSpec>,
    oauth: Option<Box<OAuthSpec>>,
}

/// Basic authentication.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BasicSpec {
    /// The user's name.
    user: Text,
    /// Best taken from the environment, as `{{ env.NAME }}`.
    password: Text,
}

/// OAuth 2.0 client credentials. One token is shared by all requests, and renewed before it expires.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OAuthSpec {
    /// Where tokens are fetched.
    token_url: At<String>,
    /// The client's id.
    client_id: Text,
    /// Best taken from the environment, as `{{ env.NAME }}`.
    client_secret: Text,
    /// The scope to ask for. By default none.
    scope: Option<Text>,
    /// More fields of the token request, such as `audience` or `resource`.
    #[serde(default)]
    form: Map<Text>,
    /// Where the client's id and secret go. By default in a basic `header`.
    #[serde(default)]
    credentials_in: Placement,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Placement {
    #[default]
    Header,
    Body,
}

/// How to get a token. Equal grants share one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OAuth {
    pub request: Request,
}

pub enum Auth {
    None,
    Header(Template),
    /// `user:password`.
    Basic(Template),
    Grant(Arc<OAuth>),
}

impl Auth {
    pub fn compile(spec: &At<Short<AuthSpec>>, scope: &Scope) -> Result<Self, YamlError> {
        let mut builder = Builder::new(scope);
        match &spec.value {
            Short::Value(Node::Text(word)) if word == "none" => Ok(Self::None),
            Short::Full(AuthSpec { bearer: Some(token), basic: None, oauth: None }) => {
                builder.bytes("Bearer ");
                builder.value(token.text(), Escape::Header)?;
                if builder.is_constant() && builder.outline().trim() == "Bearer" {
                    return Err(token.error("the token is empty"));
                }
                Ok(Self::Header(builder.finish()))
            }
            Short::Full(AuthSpec { bearer: None, basic: Some(basic), oauth: None }) => {
                builder.value(basic.user.text(), Escape::None)?;
                builder.bytes(":");
                builder.value(basic.password.text(), Escape::None)?;
                Ok(Self::Basic(builder.finish()))
            }
            Short::Full(AuthSpec { bearer: None, basic: None, oauth: Some(oauth) }) => {
                oauth.compile(scope).map(|grant| Self::Grant(Arc::new(grant)))
            }
            _ => Err(spec.error("give one of `bearer`, `basic` and `oauth`, or write `auth: none`")),
        }
    }
}

impl OAuthSpec {
    fn compile(&self, scope: &Scope) -> Result<OAuth, YamlError> {
        let address = self.token_url.span.holding(scope.constant(self.token_url.text())?).parse_with(Address::parse)?;
        let (id, secret) = (scope.constant(self.client_id.text())?, scope.constant(self.client_secret.text())?);
        let mut request = Request::new(Method::POST, address.url);
        let own = [(header::ACCEPT, "application/json"), (header::CONTENT_TYPE, super::body::FORM)];
        for (name, value) in DEFAULT_HEADERS.into_iter().chain(own) {
            request.headers.insert(name, HeaderValue::from_static(value));
        }
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        let more = self.form.iter().map(|(name, value)| (name.value.as_str(), value));
        for (name, value) in self.scope.iter().map(|scope| ("scope", scope)).chain(more) {
            form.append_pair(name, &scope.constant(value.text())?);
        }
        match self.credentials_in {
            Placement::Body => drop(form.append_pair("client_id", &id).append_pair("client_secret", &secret)),
            Placement::Header => {
                // RFC 6749, 2.3.1: each half is form-encoded before the two are joined.
                let halves = [id, secret].map(|half| byte_serialize(half.as_bytes()).collect::<String>());
                let value = basic_auth(halves.join(":").as_bytes()).try_into();
                request.headers.insert(header::AUTHORIZATION, value.map_err(|error| self.client_id.error(error))?);
            }
        }
        request.body = form.finish().into();
        Ok(OAuth { request })
    }
}
