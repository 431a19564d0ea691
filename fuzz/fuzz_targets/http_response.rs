//! A reply reads the same however it is split, and as hyper reads it wherever both accept it.
#![no_main]

#[path = "../../crates/loadline-net/tests/client/readers.rs"]
mod readers;

use http::Method;
use loadline_fuzz::pieces;
use readers::{Script, hypers, ours};

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for method in [Method::GET, Method::HEAD] {
        runtime.block_on(async {
            // Whether the connection survives may differ: bytes after the reply are seen only once they arrive.
            let (whole, _) = ours(&method, Script::new([reply])).await;
            assert_eq!(ours(&method, Script::new(pieces(reply))).await.0, whole);
            assert_eq!(ours(&method, Script::new(reply.chunks(1))).await.0, whole);
            // hyper overlooks `chunked` in a list that is not all ASCII.
            if let Some((ours, hypers)) = whole.filter(|_| reply.is_ascii()).zip(hypers(&method, reply).await) {
                assert_eq!(ours, hypers);
            }
        });
    }
});
