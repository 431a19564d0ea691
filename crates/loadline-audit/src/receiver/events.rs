//! Finds the events in a callback, and each one's ids and payload.

use std::{
    borrow::Cow,
    hash::{DefaultHasher, Hasher},
};

use http::HeaderMap;
use loadline_config::{JsonPath, template::Value};
use loadline_history::Id;
use loadline_plan::sender::{CallbackShape, IdPlace};

const LONGEST_ID: usize = 256;

pub struct CallbackEvent {
    pub execution_id: Id,
    pub other_id: Option<Id>,
    pub attempt_id: Option<Id>,
    pub digest: u64,
}

/// `None` if the callback is not of the shape. A batch may rightly hold no event.
pub fn read(shape: &CallbackShape, headers: &HeaderMap, body: &[u8]) -> Option<Vec<CallbackEvent>> {
    let Some(path) = &shape.events else { return Some(vec![event(shape, headers, body)?]) };
    let found = path.find(body).ok()?;
    let events: Vec<_> = found.iter().filter_map(|json| event(shape, headers, json.as_str().as_bytes())).collect();
    (found.is_empty() || !events.is_empty()).then_some(events)
}

fn event(shape: &CallbackShape, headers: &HeaderMap, json: &[u8]) -> Option<CallbackEvent> {
    let in_both = shape.execution_id.header.is_some() && shape.execution_id.json.is_some();
    let (execution_id, other_id) = match ids(&shape.execution_id, headers, json) {
        (Some(header), Some(body)) if header != body => (body, Some(header)),
        (Some(id), None) | (None, Some(id)) if in_both => (id, Some(Cow::Borrowed(""))),
        (header, body) => (header.or(body)?, None),
    };
    let attempt_id = shape.attempt_id.as_ref().map(|place| ids(place, headers, json));
    let mut hasher = DefaultHasher::new();
    match &shape.payload {
        None => hasher.write(json),
        Some(path) => path.find(json).iter().flatten().for_each(|value| hasher.write(value.as_str().as_bytes())),
    }
    Some(CallbackEvent {
        execution_id: execution_id.into(),
        other_id: other_id.map(Id::from),
        attempt_id: attempt_id.and_then(|(header, body)| header.or(body)).map(Id::from),
        digest: hasher.finish(),
    })
}

/// The id in the header, and the one in the body.
fn ids<'a>(place: &IdPlace, headers: &'a HeaderMap, json: &'a [u8]) -> (Option<Cow<'a, str>>, Option<Cow<'a, str>>) {
    let is_id = |text: &Cow<str>| (1..=LONGEST_ID).contains(&text.len());
    let header = place.header.as_ref().and_then(|name| headers.get(name));
    let body = place.json.as_ref().and_then(|path| first(path, json));
    (header.map(|value| String::from_utf8_lossy(value.as_bytes())).filter(is_id), body.filter(is_id))
}

/// The first value at `path`, unless it is `null`.
pub fn first<'a>(path: &JsonPath, json: &'a [u8]) -> Option<Cow<'a, str>> {
    match path.find(json).ok()?.into_iter().next()? {
        Value::Json(json) if json == "null" => None,
        Value::Text(text) | Value::Json(text) => Some(text),
    }
}
