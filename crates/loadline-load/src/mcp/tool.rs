//! A server's tools, and the request that calls one.

use http::HeaderName;
use loadline_plan::mcp::Revision;
use serde::Deserialize;
use serde_json::Value;

use super::{
    message::{Call, header_value, invalid},
    session::Session,
};
use crate::{Client, Failure, Trace};

/// A server whose cursor never ends would otherwise be listed for ever.
const MOST_PAGES: usize = 1000;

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

impl Tool {
    pub(super) async fn list(session: &Session, client: &Client) -> Result<Vec<Self>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            tools: Vec<Tool>,
            next_cursor: Option<String>,
        }
        let (mut tools, mut cursor) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let call = Self::list_call(session.revision(), cursor);
            let page: Page = session.request(client, &call, &Trace::default()).await?.parse()?;
            for mut tool in page.tools {
                find_mirrored(&tool.input_schema, "", &mut tool.mirrored);
                tools.push(tool);
            }
            cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(invalid(format_args!("the list of tools has more than {MOST_PAGES} pages")))
    }

    pub(crate) fn list_call(revision: Revision, cursor: Option<String>) -> Call {
        match cursor.map(|cursor| Value::from(cursor).to_string()) {
            Some(cursor) => Call::new(revision, "tools/list", &[br#""cursor":"#, cursor.as_bytes()]),
            None => Call::new(revision, "tools/list", &[]),
        }
    }

    /// The names of its arguments, and whether each is required.
    pub fn arguments(&self) -> impl Iterator<Item = (&str, bool)> {
        let required = self.input_schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        properties(&self.input_schema).map(|(name, _)| (name.as_str(), required.iter().any(|known| known == name)))
    }

    pub(crate) fn call(&self, revision: Revision, arguments: &[u8]) -> Call {
        let name = serde_json::to_vec(&self.name).expect("text is always JSON");
        let mut call = Call::new(revision, "tools/call", &[br#""name":"#, &name, br#","arguments":"#, arguments]);
        if !revision.is_stateless() {
            return call;
        }
        call.mirrored.push((HeaderName::from_static("mcp-name"), header_value(&self.name)));
        if !self.mirrored.is_empty() {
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
