//! JSONPath (RFC 9535). A path of plain names and indexes is followed while the document is scanned, with no tree built.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::template::Value;

#[derive(Debug, Clone)]
pub struct JsonPath {
    text: String,
    query: Query,
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Debug, Clone)]
enum Query {
    Plain(Vec<Child>),
    General(serde_json_path::JsonPath),
}

#[derive(Debug, Clone)]
enum Child {
    Name(String),
    Index(usize),
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The parser recurses and backtracks on brackets, so its input is kept small.
        if text.len() > 1000 || text.matches(['(', '?']).count() > 10 {
            return Err("a JSONPath has at most 1000 characters, and 10 filters and parentheses".into());
        }
        let general = serde_json_path::JsonPath::parse(text)
            .map_err(|error| format!("not a JSONPath, such as $.items[0].id or $['a-b']: {error}"))?;
        Ok(Self { text: text.into(), query: plain(text).map_or(Query::General(general), Query::Plain) })
    }
}

/// The steps of a valid path that holds only `.name` and `[0]`.
fn plain(text: &str) -> Option<Vec<Child>> {
    let child = |step: &str| match step.strip_suffix(']') {
        Some(index) => index.parse().ok().map(Child::Index),
        None => (!step.is_empty() && step.chars().all(|c| c.is_alphanumeric() || c == '_'))
            .then(|| Child::Name(step.into())),
    };
    text.split(['.', '[']).skip(1).map(child).collect()
}

impl JsonPath {
    /// Every value that the path selects, or an error if `document` is not JSON.
    pub fn find<'a>(&self, document: &'a [u8]) -> serde_json::Result<Vec<Value<'a>>> {
        let document = document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document);
        match &self.query {
            Query::Plain(children) => Ok(descend(document, children)?.map(Value::from_json).into_iter().collect()),
            Query::General(path) => {
                let value = |node: &serde_json::Value| match node {
                    serde_json::Value::String(text) => Value::text(text.clone()),
                    other => Value::Json(other.to_string().into()),
                };
                Ok(path.query(&serde_json::from_slice(document)?).into_iter().map(value).collect())
            }
        }
    }
}

fn descend<'a>(json: &'a [u8], children: &[Child]) -> serde_json::Result<Option<&'a RawValue>> {
    let Some((child, rest)) = children.split_first() else { return serde_json::from_slice(json).map(Some) };
    if !matches!(json.trim_ascii_start(), [b'{' | b'[', ..]) {
        return serde_json::from_slice::<IgnoredAny>(json).map(|_| None);
    }
    let mut reader = serde_json::Deserializer::from_slice(json);
    let found = reader.deserialize_any(child)?;
    reader.end()?;
    match found {
        Some(found) if !rest.is_empty() => descend(found.get().as_bytes(), rest),
        found => Ok(found),
    }
}

/// An object's key, borrowed unless it holds escapes.
#[derive(Deserialize)]
pub struct ObjectKey<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'de> Visitor<'de> for &Child {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(ObjectKey(key)) = map.next_key()? {
            match self {
                Child::Name(name) if *name == key => found = Some(map.next_value()?),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut position) = (None, 0);
        while let Some(item) = items.next_element()? {
            if matches!(self, Child::Index(index) if *index == position) {
                found = Some(item);
            }
            position += 1;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scanning_finds_what_the_reference_implementation_finds() {
        let documents =
            [r#"{"a":{"b":[1,{"c":"x\n"}],"0":5},"\u0064":null}"#, r#"[[true],{"a":2}]"#, "7", "{} x", "{", ""];
        let paths =
            ["$", "$.a", "$.a.b[1].c", "$.a.b[2]", "$.a[0]", "$.d", "$.d.e", "$[0][0]", "$[1].a", "$[-1]", "$..c"];
        let parsed = |found: Vec<Value>| -> Vec<serde_json::Value> {
            let parse = |value| match value {
                Value::Text(text) => text.into(),
                Value::Json(json) => serde_json::from_str(&json).unwrap(),
            };
            found.into_iter().map(parse).collect()
        };
        for (document, path) in documents.iter().flat_map(|document| paths.map(|path| (document.as_bytes(), path))) {
            let reference = JsonPath { text: path.into(), query: Query::General(path.parse().unwrap()) }.find(document);
            assert_eq!(path.parse::<JsonPath>().unwrap().find(document).ok().map(parsed), reference.ok().map(parsed));
        }
    }

    #[test]
    fn a_long_identifier_keeps_every_digit() {
        let found = "$.id".parse::<JsonPath>().unwrap().find(br#"{"id": 123456789012345678901234567890}"#).unwrap();
        assert_eq!(found[0].as_str(), "123456789012345678901234567890");
    }
}
