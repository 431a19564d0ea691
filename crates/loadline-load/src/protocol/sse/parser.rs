//! The event stream format of the HTML standard. The events never depend on how the bytes were split.

use std::{mem, time::Duration};

use bytes::{Buf, Bytes};
use loadline_core::units::show_bytes;
use loadline_net::Failure;

/// Names under which servers send keep-alives that do carry data.
const HEARTBEATS: [&str; 4] = ["ping", "heartbeat", "keepalive", "keep-alive"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SseEvent {
    pub name: Bytes,
    /// May be empty under a name of its own, since `event: done` alone is a common end marker.
    pub data: Bytes,
}

impl SseEvent {
    pub fn is_heartbeat(&self) -> bool {
        self.data.is_empty() || HEARTBEATS.iter().any(|name| self.name.eq_ignore_ascii_case(name.as_bytes()))
    }
}

#[derive(Debug, Default)]
pub struct Parser {
    limit: u64,
    unread: Bytes,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
    has_begun: bool,
    name: Bytes,
    data: Data,
    /// An id takes effect when its event ends. Both are copies, which do not pin a read buffer.
    pending_id: Option<Vec<u8>>,
    last_id: Vec<u8>,
    retry: Option<Duration>,
}

/// Most events have one line of data, which needs no copy.
#[derive(Debug, Default)]
enum Data {
    #[default]
    None,
    Line(Bytes),
    Lines(Vec<u8>),
}

impl Parser {
    pub fn new(limit: u64) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Only after [`Self::next_event`] has given `None`.
    pub fn feed(&mut self, chunk: Bytes) {
        self.unread = chunk;
    }

    pub fn last_id(&self) -> Option<&[u8]> {
        Some(&self.last_id[..]).filter(|id| !id.is_empty())
    }

    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    pub fn next_event(&mut self) -> Result<Option<SseEvent>, Failure> {
        while let Some(line) = self.next_line()? {
            if !line.is_empty() {
                self.field(&line)?;
            } else if let Some(event) = self.dispatch() {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self) -> Result<Option<Bytes>, Failure> {
        if !self.unread.is_empty() && mem::take(&mut self.after_cr) && self.unread[0] == b'\n' {
            self.unread.advance(1);
        }
        let end = memchr::memchr2(b'\n', b'\r', &self.unread);
        self.admit((self.partial.len() + end.unwrap_or(self.unread.len())).saturating_sub("data: ".len()))?;
        let Some(end) = end else {
            self.partial.extend_from_slice(&mem::take(&mut self.unread));
            return Ok(None);
        };
        let mut line = self.unread.split_to(end);
        self.after_cr = self.unread.get_u8() == b'\r';
        if !self.partial.is_empty() {
            self.partial.extend_from_slice(&line);
            line = mem::take(&mut self.partial).into();
        }
        if !mem::replace(&mut self.has_begun, true) && line.starts_with("\u{feff}".as_bytes()) {
            line.advance(3);
        }
        Ok(Some(line))
    }

    fn field(&mut self, line: &Bytes) -> Result<(), Failure> {
        let (name, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = rest.strip_prefix(b": ").or(rest.strip_prefix(b":")).unwrap_or(rest);
        match name {
            b"data" => {
                let mut lines = match mem::take(&mut self.data) {
                    Data::None => {
                        self.data = Data::Line(line.slice_ref(value));
                        return self.admit(value.len());
                    }
                    Data::Line(first) => first.to_vec(),
                    Data::Lines(lines) => lines,
                };
                self.admit(lines.len() + 1 + value.len())?;
                lines.push(b'\n');
                lines.extend_from_slice(value);
                self.data = Data::Lines(lines);
            }
            b"event" => self.name = line.slice_ref(value),
            b"id" if !value.contains(&0) => self.pending_id = Some(value.into()),
            b"retry" if value.iter().all(u8::is_ascii_digit) => {
                self.retry = String::from_utf8_lossy(value).parse().ok().map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
        Ok(())
    }

    fn dispatch(&mut self) -> Option<SseEvent> {
        if let Some(id) = self.pending_id.take() {
            self.last_id = id;
        }
        let data = match mem::take(&mut self.data) {
            Data::None => Bytes::new(),
            Data::Line(line) => line,
            Data::Lines(lines) => lines.into(),
        };
        match mem::take(&mut self.name) {
            name if !name.is_empty() => Some(SseEvent { name, data }),
            _ => (!data.is_empty()).then(|| SseEvent { name: Bytes::from_static(b"message"), data }),
        }
    }

    fn admit(&self, length: usize) -> Result<(), Failure> {
        if length as u64 <= self.limit {
            return Ok(());
        }
        let limit = show_bytes(self.limit as f64);
        Err(Failure::because(
            super::EVENT_TOO_LARGE,
            format_args!("an event exceeds {limit}; --max-body sets that limit"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse<'a>(limit: u64, pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<String>, Option<String>) {
        let (mut parser, mut events) = (Parser::new(limit), Vec::new());
        for piece in pieces {
            parser.feed(Bytes::copy_from_slice(piece));
            while let Some(event) = parser.next_event().transpose() {
                match event {
                    Ok(event) if event.is_heartbeat() => {}
                    Ok(SseEvent { name, data }) => events.push(String::from_utf8([name, data].join(&b'=')).unwrap()),
                    Err(failure) => return (events, Some(failure.class().to_string())),
                }
            }
        }
        (events, None)
    }

    /// Whole, byte by byte, and in three pieces cut at every pair of places.
    fn assert_every_split(limit: u64, stream: &str, events: &[&str], failure: Option<&str>) {
        let bytes = stream.as_bytes();
        let expected = (events.iter().map(ToString::to_string).collect(), failure.map(String::from));
        assert_eq!(parse(limit, bytes.chunks(1)), expected);
        for first in 0..=bytes.len() {
            for second in first..=bytes.len() {
                let pieces = [&bytes[..first], &bytes[first..second], &bytes[second..]];
                assert_eq!(parse(limit, pieces), expected, "cut at {first} and {second}");
            }
        }
    }

    #[test]
    fn every_split_gives_the_same_events() {
        let stream = "\u{feff}data: a\n\n: hi\r\n\r\nevent: é\rdata:b\r\ndata\ndata:  ☃: c\r\r\
            data:\n\nevent: ping\ndata: {}\n\nother: x\ndata: d\r\n\ndata: unended\n";
        assert_every_split(100, stream, &["message=a", "é=b\n\n ☃: c", "message=d"], None);
    }

    #[test]
    fn the_size_limit_does_not_depend_on_the_split() {
        let too_large = Some("event_too_large");
        assert_every_split(4, "data: 1234\n\ndata:12345\n\n", &["message=1234"], too_large);
        assert_every_split(4, "data: 1\ndata: 23\n\ndata: 12\ndata: 34\n\n", &["message=1\n23"], too_large);
        assert_every_split(4, ": a comment without an end", &[], too_large);
    }

    #[test]
    fn an_id_counts_once_its_event_has_ended() {
        let mut parser = Parser::new(100);
        parser.feed("id: 1\nretry: 250\ndata:\n\nretry: +5\nid: 2\ndata: cut".into());
        assert_eq!(parser.next_event(), Ok(None));
        assert_eq!((parser.last_id(), parser.retry()), (Some(&b"1"[..]), Some(Duration::from_millis(250))));
    }
}
