//! What a server lists, and the request that calls a tool.

use http::HeaderName;
use loadline_net::{Client, Failure, Trace};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    message::{ReplyKind, RpcRequest, header_value, invalid},
    session::McpSession,
};
use crate::protocol::mcp::Revision;

/// A server whose cursor never ends would otherwise be listed for ever.
const MOST_PAGES: usize = 1000;
/// This much of a tool's description is shown.
const SHOWN_CHARS: usize = 80;
const METHOD_NOT_FOUND: i64 = -32601;

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    #[serde(default)]
    input_schema: Value,
    /// Arguments that are also sent as headers, by JSON Pointer.
    #[serde(skip)]
    mirrored: Vec<(String, HeaderName)>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Prompt {
    pub name: String,
}

/// Every page of the list that `method` gives under `key`. A server that lacks the method has none.
pub async fn list<T: DeserializeOwned>(
    session: &McpSession,
    client: &Client,
    method: &'static str,
    key: &str,
) -> Result<Vec<T>, Failure> {
    let (mut items, mut cursor) = (Vec::new(), String::new());
    for _ in 0..MOST_PAGES {
        let members = [cursor.as_bytes()];
        let call = RpcRequest::new(session.revision(), method, if cursor.is_empty() { &[] } else { &members });
        let reply = session.request(client, &call, &Trace::default()).await?;
        if reply.verdict == ReplyKind::Error(METHOD_NOT_FOUND) {
            return Ok(items);
        }
        let mut page: Value = reply.parse()?;
        items.extend(serde_json::from_value::<Vec<T>>(page[key].take()).map_err(invalid)?);
        match &page["nextCursor"] {
            next @ Value::String(text) if !text.is_empty() => cursor = format!(r#""cursor":{next}"#),
            _ => return Ok(items),
        }
    }
    Err(invalid(format_args!("the list of {key} has more than {MOST_PAGES} pages")))
}

impl Tool {
    pub async fn list(session: &McpSession, client: &Client) -> Result<Vec<Self>, Failure> {
        let mut tools: Vec<Self> = list(session, client, "tools/list", "tools").await?;
        tools.iter_mut().for_each(|tool| find_mirrored(&tool.input_schema, "", &mut tool.mirrored));
        Ok(tools)
    }

    /// A line for `probe`.
    pub fn describe(&self) -> String {
        let arguments = self.arguments().map(|(name, required)| format!("{name}{}", if required { "" } else { "?" }));
        let summary = self.description.as_deref().and_then(|text| text.trim().lines().next()).unwrap_or_default();
        let line = format!("  {}({})  {summary:.SHOWN_CHARS$}", self.name, arguments.collect::<Vec<_>>().join(", "));
        format!("{}\n", line.trim_end())
    }

    /// The names of its arguments, and whether each is required.
    fn arguments(&self) -> impl Iterator<Item = (&str, bool)> {
        let required = self.input_schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        properties(&self.input_schema).map(|(name, _)| (name.as_str(), required.iter().any(|known| known == name)))
    }

    pub(crate) fn call(&self, revision: Revision, arguments: &[u8]) -> RpcRequest {
        let mut call = RpcRequest::named(revision, "tools/call", "name", &self.name, Some(arguments));
        if revision.is_stateless() && !self.mirrored.is_empty() {
            let arguments: Value = serde_json::from_slice(arguments).unwrap_or_default();
            call.mirrored.extend(self.mirrored.iter().filter_map(
                |(pointer, name)| match arguments.pointer(pointer)? {
                    Value::String(text) => Some((name.clone(), header_value(text))),
                    value @ (Value::Number(_) | Value::Bool(_)) => {
                        Some((name.clone(), header_value(&value.to_string())))
                    }
                    _ => None,
                },
            ));
        }
        call
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn find_mirrored(schema: &Value, above: &str, found: &mut Vec<(String, HeaderName)>) {
    for (name, property) in properties(schema) {
        let pointer = format!("{above}/{}", name.replace('~', "~0").replace('/', "~1"));
        find_mirrored(property, &pointer, found);
        let header = property["x-mcp-header"].as_str().and_then(|name| format!("mcp-param-{name}").parse().ok());
        found.extend(header.map(|header| (pointer, header)));
    }
}
