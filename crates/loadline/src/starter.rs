//! Writes a commented starter plan from a URL or a pasted curl command.

mod curl;
mod form;
mod secrets;
mod shell;

use std::borrow::Cow;

use http::header;
use loadline_config::{
    PlanError,
    http::FORM,
    template::Value,
    yaml::{Map, YamlFile},
};
use loadline_net::{DEFAULT_HEADERS, Request, authority};
use loadline_plan::Plan;
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use serde_json::value::RawValue;
use url::{Position, form_urlencoded};

pub use self::secrets::{SecretVariable, is_secret};
use self::{
    form::{Content, FormPart},
    secrets::{SecretVariables, literal},
};
use crate::flags::RequestFlags;

const BODY_LIMIT: usize = 256 << 10;
const JSON_DEPTH_LIMIT: usize = 24;
/// A browser's headers that concern its own connection, or that would have the server answer 304 from its cache.
const LEFT_OUT: [&str; 6] = ["connection", "te", "priority", "keep-alive", "if-none-match", "if-modified-since"];

const ADVICE: &str = r#"
# Values can come from a CSV or JSON Lines file, as "{{ users.name }}", or be generated, as "{{ uuid() }}".
# data:
#   users: {file: users.csv}

scenarios:
  default:
    # Weights. Add operations above to describe your real traffic.
    mix: {request: 1}
    # Without a latency objective, a stage fails when p95 doubles.
    # slo: {p95: 200ms, errors: 1%}
"#;

#[derive(Debug, Clone)]
pub struct Starter {
    pub text: String,
    pub secrets: Vec<SecretVariable>,
}

impl Starter {
    /// From a whole command as text, such as a browser copies.
    pub fn from_command(command: &str) -> Result<Self, PlanError> {
        Self::from_words(&shell::split(command).map_err(PlanError::new)?)
    }

    /// From a URL and curl's flags, with or without `curl` before them.
    pub fn from_words(words: &[String]) -> Result<Self, PlanError> {
        let (url, flags, parts) = curl::parse(words)?;
        let request = flags.request(&url)?;
        let mut writer = Writer::default();
        writer.line(
            0,
            "# A Loadline plan. `loadline probe FILE` sends it once; `loadline discover FILE` finds its capacity.",
        );
        writer.line(0, format!("name: {}\n", quote(authority(&request.url))));
        writer.line(0, format!("targets:\n  api: {}\n", quote(&literal(&request.url[..Position::BeforePath]))));
        writer.connections(&flags)?;
        writer.line(0, "operations:\n  request:\n    http:");
        writer.request(&request, &flags);
        match &parts[..] {
            [] => writer.body(&request)?,
            parts if request.body.is_empty() => writer.multipart(parts)?,
            _ => return Err(PlanError::flag("-F", "a request has one body; leave out either this or -d")),
        }
        writer.line(2, "# What counts as a success. Checks can also read headers and JSON: json: {\"$.ok\": true}");
        let status = flags.expect_status.map_or("2xx".into(), |statuses| statuses.to_string());
        writer.line(2, format!("check:\n      status: [{status}]"));
        if let Some(text) = &flags.expect_body {
            writer.line(3, format!("body: {}", quote(&literal(text.expose_secret()))));
        }
        let starter = Self { text: writer.text + ADVICE, secrets: writer.secrets.0 };
        Plan::from_source(&YamlFile::new("the new plan", &starter.text), &|_| Some("0".into()))?;
        Ok(starter)
    }
}

#[derive(Default)]
struct Writer {
    text: String,
    secrets: SecretVariables,
}

impl Writer {
    fn line(&mut self, depth: usize, line: impl AsRef<str>) {
        self.text += &format!("{}{}\n", "  ".repeat(depth), line.as_ref());
    }

    fn connections(&mut self, flags: &RequestFlags) -> Result<(), PlanError> {
        let mut lines = Vec::new();
        if flags.http2 || flags.http2_prior_knowledge {
            lines.push(format!("protocol: http2{}", if flags.http2_prior_knowledge { "-prior-knowledge" } else { "" }));
        }
        lines.extend(flags.insecure.then(|| "insecure: true".into()));
        for (key, path) in [("cacert", &flags.cacert), ("cert", &flags.cert), ("key", &flags.key)] {
            let path = path.as_ref().map(std::path::absolute).transpose().map_err(PlanError::new)?;
            lines.extend(path.map(|path| format!("{key}: {}", quote(&literal(&path.to_string_lossy())))));
        }
        if !flags.resolve.is_empty() {
            let pins: Vec<_> = flags.resolve.iter().map(|pin| quote(&pin.to_string())).collect();
            lines.push(format!("resolve: [{}]", pins.join(", ")));
        }
        if !lines.is_empty() {
            self.line(0, format!("connections:\n  {}\n", lines.join("\n  ")));
        }
        Ok(())
    }

    fn request(&mut self, request: &Request, flags: &RequestFlags) {
        self.line(3, format!("method: {}", quote(request.method.as_str())));
        let url = format!("{{{{ targets.api }}}}{}{}", literal(request.url.path()), self.query(request.url.query()));
        self.line(3, format!("url: {}", quote(&url)));
        if flags.location {
            self.line(3, "follow_redirects: true");
        }
        let mut headers = Vec::new();
        // `auth` is one header. Several stay headers, each with its value in a variable.
        let is_one_auth = request.headers.get_all(header::AUTHORIZATION).iter().count() == 1;
        for (name, value) in &request.headers {
            let value = String::from_utf8_lossy(value.as_bytes());
            let value = match (name, value.split_once(' ')) {
                _ if LEFT_OUT.contains(&name.as_str()) || DEFAULT_HEADERS.contains(&(name.clone(), &value)) => continue,
                (&header::AUTHORIZATION, Some(("Bearer", _))) if is_one_auth => {
                    let token = self.secrets.variable("token", "the bearer token".into());
                    self.line(3, format!("auth:\n        bearer: {}", quote(&token)));
                    continue;
                }
                (&header::AUTHORIZATION, Some(("Basic", _))) if is_one_auth => {
                    self.line(3, "auth:\n        basic:");
                    for key in ["user", "password"] {
                        let value = self.secrets.variable(key, format!("the {key} of basic authentication"));
                        self.line(5, format!("{key}: {}", quote(&value)));
                    }
                    continue;
                }
                // Checks can read only these encodings.
                (&header::ACCEPT_ENCODING, _) if value != "identity" => "gzip, br".into(),
                (&header::REFERER, _) => match value.split_once('?') {
                    Some((page, query)) => literal(page) + &self.query(Some(query)),
                    None => literal(&value),
                },
                _ => self.secrets.template("header", name.as_str(), &value),
            };
            headers.push((name.to_string(), value));
        }
        self.pairs("headers", &headers);
    }

    fn multipart(&mut self, parts: &[FormPart]) -> Result<(), PlanError> {
        self.line(3, "multipart:");
        for (index, FormPart { name, content, filename, content_type }) in parts.iter().enumerate() {
            if parts[..index].iter().any(|earlier| earlier.name == *name) {
                let name = name.escape_debug();
                return Err(PlanError::flag("-F", format!("a plan's parts have distinct names; give `{name}` once")));
            }
            let content = match content {
                Content::Text(text) => ("text", Some(self.secrets.template("form field", name, text))),
                Content::File(path) => ("file", Some(literal(&path.to_string_lossy()))),
            };
            let keys = [
                content,
                ("filename", filename.as_deref().map(literal)),
                ("content_type", content_type.as_deref().map(literal)),
            ];
            let keys = keys.into_iter().filter_map(|(key, value)| Some(format!("{key}: {}", quote(&value?))));
            self.line(4, format!("{}: {{{}}}", quote_key(&literal(name)), keys.collect::<Vec<_>>().join(", ")));
        }
        Ok(())
    }

    fn query(&mut self, query: Option<&str>) -> String {
        let pair = |pair: &str| match pair.split_once('=') {
            Some((name, value)) => format!("{}={}", literal(name), self.secrets.template("URL parameter", name, value)),
            None => literal(pair),
        };
        query.map(|query| format!("?{}", query.split('&').map(pair).collect::<Vec<_>>().join("&"))).unwrap_or_default()
    }

    /// A name that is repeated gets a list.
    fn pairs(&mut self, key: &str, pairs: &[(String, String)]) {
        if !pairs.is_empty() {
            self.line(3, format!("{key}:"));
        }
        let mut seen = std::collections::HashSet::new();
        for (name, _) in pairs.iter().filter(|(name, _)| seen.insert(name)) {
            let values: Vec<_> = pairs.iter().filter(|pair| pair.0 == *name).map(|(_, value)| quote(value)).collect();
            let value = if values.len() == 1 { values.concat() } else { format!("[{}]", values.join(", ")) };
            self.line(4, format!("{}: {value}", quote_key(name)));
        }
    }

    fn body(&mut self, request: &Request) -> Result<(), PlanError> {
        let text = str::from_utf8(&request.body).ok().filter(|text| text.len() <= BODY_LIMIT).ok_or_else(|| {
            PlanError::new(
                "the body is binary or over 256 KiB; leave it out, and name its file as `body_file` in the plan",
            )
        })?;
        let is = |kind: &str| {
            request.headers.get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(kind.as_bytes()))
        };
        let (is_form, is_multipart) = (is(FORM), is("multipart/form-data"));
        let fields: Vec<_> = form_urlencoded::parse(text.as_bytes()).collect();
        if let Some(json) =
            serde_json::from_str::<&RawValue>(text).ok().filter(|json| json.get().starts_with(['{', '[']))
        {
            let json = self.json("", json, 3)?;
            self.line(3, format!("json: {json}"));
        } else if is_form
            && text.split('&').all(|field| field.contains('='))
            && percent_decode_str(text).decode_utf8().is_ok()
        {
            let field = |(name, value): &(Cow<str>, Cow<str>)| {
                (literal(name), self.secrets.template("form field", name, value))
            };
            let fields: Vec<_> = fields.iter().map(field).collect();
            self.pairs("form", &fields);
        } else if is_multipart && let Some((head, parts)) = text.split_once("; name=\"") {
            let mut body = literal(head);
            for part in parts.split("; name=\"") {
                let name = part.split('"').next().unwrap_or_default();
                let value =
                    part.split_once("\r\n\r\n").and_then(|(fields, rest)| Some((fields, rest.split_once("\r\n--")?)));
                body += "; name=\"";
                body += &value.map_or(literal(part), |(fields, (value, next))| {
                    let value = self.secrets.template("form field", name, value);
                    format!("{}\r\n\r\n{value}\r\n--{}", literal(fields), literal(next))
                });
            }
            self.line(3, format!("body: {}", quote(&body)));
        } else if !text.is_empty() {
            self.line(3, "# Credentials in a text body are not recognized: replace any with {{ env.NAME }}.");
            self.line(3, format!("body: {}", quote(&literal(text))));
        }
        Ok(())
    }

    /// JSON is YAML. It is copied token by token, so that numbers keep their digits.
    fn json(&mut self, name: &str, json: &RawValue, depth: usize) -> Result<String, PlanError> {
        if depth > JSON_DEPTH_LIMIT {
            return Err(PlanError::new(
                "the body is nested too deeply; leave it out, and name its file as `body_file`",
            ));
        }
        let mut items = Vec::new();
        let brackets = if let Ok(object) = serde_json::from_str::<Map<&RawValue>>(json.get()) {
            for (key, value) in object.iter() {
                // What lies inside a secret is one too.
                let path = if is_secret(name) { format!("{name}.{}", key.value) } else { key.value.clone() };
                items.push(format!("{}: {}", quote(&literal(&key.value)), self.json(&path, value, depth + 1)?));
            }
            ["{", "}"]
        } else if let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(json.get()) {
            items = list.into_iter().map(|item| self.json(name, item, depth + 1)).collect::<Result<_, _>>()?;
            ["[", "]"]
        } else {
            return Ok(match Value::from_json(json) {
                Value::Text(text) => quote(&self.secrets.template("JSON field", name, &text)),
                // A count such as `max_tokens` is no secret, but a numeric passcode is.
                Value::Json(text) if is_secret(name) && name.contains("pass") && text.parse::<u64>().is_ok() => {
                    quote(&self.secrets.template("JSON field", name, &text).replace(" }}", " | number }}"))
                }
                Value::Json(text) => text.into(),
            });
        };
        let indent = format!("\n{}", "  ".repeat(depth + 1));
        let items = items.iter().map(|item| format!("{indent}{item}")).collect::<Vec<_>>().join(",");
        Ok(format!("{}{items}{}", brackets[0], brackets[1]))
    }
}

/// A JSON string is a YAML one, once the control characters that only JSON allows are escaped too.
fn quote(text: &str) -> String {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}

fn quote_key(key: &str) -> String {
    let is_plain = key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    if is_plain && !key.eq_ignore_ascii_case("null") { key.into() } else { quote(key) }
}
