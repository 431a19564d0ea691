//! JSON-RPC messages. Replies are scanned once for what decides their outcome, and never built into a tree.

use std::{
    borrow::Cow,
    fmt,
    io::Write,
    marker::PhantomData,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use loadline_net::Failure;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::{Value, json, value::RawValue};

use crate::protocol::mcp::Revision;

pub const INITIALIZED: Bytes = Bytes::from_static(br#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
const INITIALIZE: &str = "initialize";
const STATELESS_META: &str = concat!(
    r#""io.modelcontextprotocol/clientCapabilities":{},"#,
    r#""io.modelcontextprotocol/clientInfo":{"name":"loadline","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}"#
);
/// This much of a server's error text is shown at the terminal.
const SHOWN_CHARS: usize = 300;

/// Unique in the process, since threads share a stdio session and some servers route all replies by id alone.
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// A request, ready to send.
pub struct RpcRequest {
    pub id: u64,
    pub method: &'static str,
    pub body: Bytes,
    /// Parts of the body that the stateless revision repeats in headers.
    pub mirrored: Vec<(HeaderName, HeaderValue)>,
}

impl RpcRequest {
    /// `members` are the pieces of the text between the braces of `params`.
    pub fn new(revision: Revision, method: &'static str, members: &[&[u8]]) -> Self {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let mut body = Vec::with_capacity(320 + members.iter().map(|piece| piece.len()).sum::<usize>());
        // Writing to memory cannot fail.
        let _ = write!(body, r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{"#);
        members.iter().for_each(|piece| body.extend_from_slice(piece));
        if revision.is_stateless() {
            let comma = if members.is_empty() { "" } else { "," };
            let version = r#""io.modelcontextprotocol/protocolVersion""#;
            let _ = write!(body, r#"{comma}"_meta":{{{version}:"{revision}",{STATELESS_META}}}"#);
        }
        body.extend_from_slice(b"}}");
        Self { id, method, body: body.into(), mirrored: Vec::new() }
    }

    /// A request for one tool, resource or prompt, whose name is under `key`. `arguments` are a JSON object.
    pub fn named(revision: Revision, method: &'static str, key: &str, name: &str, arguments: Option<&[u8]>) -> Self {
        let json = serde_json::to_vec(name).expect("text is always JSON");
        let members = [b"\"", key.as_bytes(), b"\":", &json, br#","arguments":"#, arguments.unwrap_or_default()];
        let mut call = Self::new(revision, method, if arguments.is_some() { &members } else { &members[..4] });
        call.mirrored
            .extend(revision.is_stateless().then(|| (HeaderName::from_static("mcp-name"), header_value(name))));
        call
    }

    pub fn initialize(revision: Revision) -> Self {
        let client = json!({"name": "loadline", "version": env!("CARGO_PKG_VERSION")});
        let members = format!(r#""protocolVersion":"{revision}","capabilities":{{}},"clientInfo":{client}"#);
        Self::new(revision, INITIALIZE, &[members.as_bytes()])
    }

    pub fn is_initialize(&self) -> bool {
        self.method == INITIALIZE
    }
}

pub fn cancellation(id: u64) -> Bytes {
    let params = json!({"requestId": id, "reason": "timeout"});
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}).to_string().into()
}

/// A value as the stateless revision writes it in a header.
pub fn header_value(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let text = if is_plain { Cow::from(text) } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).into() };
    HeaderValue::from_str(&text).expect("both forms are printable ASCII")
}

pub enum Incoming {
    Reply(RpcReply),
    /// The server asked something, and this is the answer to send.
    Answer(Bytes),
    /// The first message of a stateless subscription.
    Acknowledged,
    /// A notification, or something that is no message at all.
    Other,
}

#[derive(Debug)]
pub struct RpcReply {
    /// `None` for an id that cannot be one of ours.
    pub id: Option<u64>,
    pub read_at: Instant,
    pub verdict: ReplyKind,
    pub message: Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyKind {
    Complete,
    ToolError,
    InputRequired,
    /// A `resultType` from a later revision.
    Unknown,
    Error(i64),
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<Text<'a>>,
    #[serde(borrow)]
    result: Option<Object<Flags<'a>>>,
    error: Option<Object<Code>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flags<'a> {
    is_error: Option<bool>,
    #[serde(borrow)]
    result_type: Option<Text<'a>>,
}

/// serde borrows a `Cow` only when it is a field by itself.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Code {
    code: i64,
}

/// A struct that must be written as a JSON object. serde would also take an array of its fields' values.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Members<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(members))
            }
        }
        deserializer.deserialize_map(Members(PhantomData)).map(Self)
    }
}

impl Incoming {
    pub fn read(message: Bytes, read_at: Instant) -> Self {
        let Ok(Object(Envelope { id, method, result, error })) = serde_json::from_slice(&message) else {
            return Self::Other;
        };
        let answer = |id, member| Self::Answer(format!(r#"{{"jsonrpc":"2.0","id":{id},{member}}}"#).into());
        // A server's requests have ids of their own, which may equal ours, so `method` is looked at first.
        let verdict = match (method.as_ref().map(|text| &*text.0), id, error, result) {
            (Some("ping"), Some(id), ..) => return answer(id, r#""result":{}"#),
            (Some(_), Some(id), ..) => return answer(id, r#""error":{"code":-32601,"message":"Method not found"}"#),
            (Some("notifications/subscriptions/acknowledged"), ..) => return Self::Acknowledged,
            (Some(_), ..) | (None, _, None, None) => return Self::Other,
            (None, _, Some(Object(Code { code })), _) => ReplyKind::Error(code),
            (None, _, None, Some(Object(flags))) => match flags.result_type.as_ref().map(|text| &*text.0) {
                None | Some("complete") if flags.is_error == Some(true) => ReplyKind::ToolError,
                None | Some("complete") => ReplyKind::Complete,
                Some("input_required") => ReplyKind::InputRequired,
                Some(_) => ReplyKind::Unknown,
            },
        };
        let id = id.and_then(|id| id.get().parse().ok());
        Self::Reply(RpcReply { id, read_at, verdict, message })
    }
}

impl RpcReply {
    /// On an HTTP response of its own, an error answers the request whatever its id.
    pub fn answers(&self, call: &RpcRequest) -> bool {
        self.id == Some(call.id) || matches!(self.verdict, ReplyKind::Error(_))
    }

    pub fn succeeded(&self) -> Result<(), Failure> {
        let quote = |pointer| {
            let message: Value = serde_json::from_slice(&self.message).unwrap_or_default();
            let text = message.pointer(pointer).and_then(Value::as_str).unwrap_or("no reason given");
            text.chars().take(SHOWN_CHARS).collect::<String>()
        };
        Err(match self.verdict {
            ReplyKind::Complete => return Ok(()),
            ReplyKind::ToolError => Failure::because(super::TOOL_ERROR, quote("/result/content/0/text")),
            ReplyKind::InputRequired => Failure::from(super::INPUT_REQUIRED),
            ReplyKind::Unknown => invalid("the result is not of the type `complete`"),
            ReplyKind::Error(code) => {
                Failure::because(super::JSONRPC_ERROR, format!("{code}, {}", quote("/error/message")))
            }
        })
    }

    /// The text of `result`.
    pub fn result(&self) -> Result<&[u8], Failure> {
        #[derive(Deserialize)]
        struct Raw<'a> {
            #[serde(borrow)]
            result: &'a RawValue,
        }
        serde_json::from_slice(&self.message).map(|Raw { result }| result.get().as_bytes()).map_err(invalid)
    }

    /// The result of a request that succeeded.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.succeeded()?;
        serde_json::from_slice(self.result()?).map_err(invalid)
    }
}

pub fn invalid(why: impl fmt::Display) -> Failure {
    Failure::because(super::INVALID_REPLY, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &'static str) -> String {
        match Incoming::read(text.into(), Instant::now()) {
            Incoming::Reply(reply) => format!("{:?} {:?}", reply.id, reply.verdict),
            Incoming::Answer(answer) => String::from_utf8(answer.into()).unwrap(),
            Incoming::Acknowledged | Incoming::Other => "nothing".into(),
        }
    }

    #[test]
    fn only_the_top_of_a_result_decides_its_outcome() {
        for (message, expected) in [
            (r#"{"id":7,"result":{"structuredContent":{"isError":true},"isError":false}}"#, "Some(7) Complete"),
            (r#"{"result":{"isError" : true},"error":null, "id" : 7 }"#, "Some(7) ToolError"),
            (r#"{"id":7,"result":{"resultType":"input_required"}}"#, "Some(7) InputRequired"),
            (r#"{"id":7,"result":{"resultType":"task"}}"#, "Some(7) Unknown"),
            (r#"{"id":"7","result":{"resultType":"complete"}}"#, "None Complete"),
            (r#"{"id":null,"error":{"code":-32600,"message":"x"}}"#, "None Error(-32600)"),
            (r#"{"id":7,"method":"ping"}"#, r#"{"jsonrpc":"2.0","id":7,"result":{}}"#),
            (r#"{"method":"notifications/progress"}"#, "nothing"),
            (r#"{"id":7}"#, "nothing"),
            (r#"{"id":7,"result":[false,null]}"#, "nothing"),
            (r#"{"id":7,"result":[true,"input_required"]}"#, "nothing"),
            (r#"{"id":7,"result":{"resultType":{"complete":null}}}"#, "nothing"),
            (r#"{"id":7,"error":[1]}"#, "nothing"),
            ("[7,null,{},null]", "nothing"),
            ("Server started", "nothing"),
        ] {
            assert_eq!(read(message), expected, "{message}");
        }
        assert!(read(r#"{"id":"a","method":"roots/list"}"#).contains(r#""id":"a","error":{"code":-32601"#));
    }

    #[test]
    fn values_that_a_header_cannot_carry_are_encoded() {
        for (text, expected) in [
            ("eu west", "eu west"),
            ("é", "=?base64?w6k=?="),
            (" a", "=?base64?IGE=?="),
            ("a\nb", "=?base64?YQpi?="),
            ("=?base64?x?=", "=?base64?PT9iYXNlNjQ/eD89?="),
        ] {
            assert_eq!(header_value(text), expected);
        }
    }
}
