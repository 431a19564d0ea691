//! Scanning a message never finds more in it than a full parse does.
#![no_main]

use std::time::Instant;

use bytes::Bytes;
use loadline_load::protocol::mcp::{Incoming, ReplyKind};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let incoming = Incoming::read(Bytes::copy_from_slice(message), Instant::now());
    if let Incoming::Reply(reply) = &incoming {
        assert_eq!(reply.succeeded().is_ok(), reply.verdict == ReplyKind::Complete);
    }
    // The scan does not check the text or the numbers that it passes over.
    let Ok(tree) = serde_json::from_slice::<Value>(message) else { return };
    let (result, error) = (&tree["result"], &tree["error"]);
    match incoming {
        Incoming::Reply(reply) => {
            assert!(tree["method"].is_null());
            assert_eq!(reply.id, tree["id"].as_u64());
            match reply.verdict {
                ReplyKind::Error(code) => assert_eq!(error["code"], code),
                ReplyKind::Complete => {
                    assert!(result.is_object() && error.is_null() && result["isError"] != true);
                    assert!(result["resultType"].is_null() || result["resultType"] == "complete");
                    assert_eq!(reply.parse::<Value>().as_ref(), Ok(result));
                }
                ReplyKind::ToolError => assert_eq!(result["isError"], true),
                ReplyKind::InputRequired => assert_eq!(result["resultType"], "input_required"),
                ReplyKind::Unknown => assert!(!result.is_null()),
            }
        }
        Incoming::Answer(answer) => {
            assert!(tree["method"].is_string());
            assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap()["id"], tree["id"]);
        }
        Incoming::Acknowledged => assert!(tree["method"].is_string()),
        Incoming::Other => {}
    }
});
