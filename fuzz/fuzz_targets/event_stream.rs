//! A stream gives the same events however it is split, none over the limit, and they survive being written again.
#![no_main]

use std::time::Duration;

use bytes::Bytes;
use loadline_fuzz::pieces;
use loadline_load::protocol::sse::{Parser, SseEvent};

#[derive(Debug, PartialEq)]
struct Reading {
    events: Vec<SseEvent>,
    /// The id to resume from and the wait before that, unless the stream was refused.
    end: Option<(Option<Vec<u8>>, Option<Duration>)>,
}

fn read<'a>(limit: usize, pieces: impl IntoIterator<Item = &'a [u8]>) -> Reading {
    let (mut parser, mut events) = (Parser::new(limit as u64), Vec::new());
    for piece in pieces {
        parser.feed(Bytes::copy_from_slice(piece));
        while let Some(event) = parser.next_event().transpose() {
            let Ok(event) = event else { return Reading { events, end: None } };
            events.push(event);
        }
    }
    Reading { events, end: Some((parser.last_id().map(Vec::from), parser.retry())) }
}

fn write(event: &SseEvent) -> Vec<u8> {
    let lines = event.data.split(|byte| *byte == b'\n').flat_map(|line| [b"\ndata: ", line]);
    [b"event: ", &event.name[..]].into_iter().chain(lines).chain([&b"\n\n"[..]]).flatten().copied().collect()
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    for limit in [16, 1 << 20] {
        let whole = read(limit, [stream]);
        assert_eq!(read(limit, pieces(stream)), whole);
        assert_eq!(read(limit, stream.chunks(1)), whole);
        assert!(whole.events.iter().all(|event| event.data.len() <= limit && event.name.len() <= limit));
        let written: Vec<_> = whole.events.iter().flat_map(write).collect();
        assert_eq!(read(1 << 20, [&written[..]]).events, whole.events);
    }
});
