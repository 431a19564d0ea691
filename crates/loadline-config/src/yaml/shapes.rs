//! The shapes that files are built from. Unlike serde's untagged enums, they keep positions and precise errors.

use std::{borrow::Cow, fmt, marker::PhantomData, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};

use super::{Span, YamlError};

/// A value and where it was written.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct At<T> {
    pub value: T,
    pub span: Span,
}

impl<T> At<T> {
    pub fn error(&self, message: impl fmt::Display) -> YamlError {
        self.span.error(message)
    }

    pub fn as_ref(&self) -> At<&T> {
        self.span.holding(&self.value)
    }
}

impl<T: AsRef<str>> At<T> {
    pub fn text(&self) -> At<&str> {
        self.span.holding(self.value.as_ref())
    }

    pub fn parse<U: FromStr<Err: fmt::Display>>(&self) -> Result<U, YamlError> {
        self.parse_with(str::parse)
    }

    pub fn parse_with<U, E: fmt::Display>(&self, parse: impl FnOnce(&str) -> Result<U, E>) -> Result<U, YamlError> {
        parse(self.value.as_ref()).map_err(|error| self.error(error))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::deserialize(deserializer)?;
        Ok(Self { value: spanned.value, span: spanned.defined.into() })
    }
}

/// Any scalar, as it was written.
pub type Text = At<Scalar>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Scalar(String);

impl AsRef<str> for Scalar {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// A map in the order written.
#[derive(Debug, Clone, PartialEq)]
pub struct Map<V>(pub Vec<(At<String>, V)>);

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> Map<V> {
    pub fn iter(&self) -> impl Iterator<Item = (&At<String>, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.value.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        self.iter().find_map(|(name, value)| (name.value == key).then_some(value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

struct MapVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for MapVisitor<V> {
    type Value = Map<V>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Map<V>, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Map)
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MapVisitor(PhantomData))
    }
}

/// Any YAML value.
#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    Null,
    Bool(bool),
    /// Its digits are in the source, where no conversion has rounded them.
    Number,
    Text(String),
    List(Vec<At<Node>>),
    Map(Map<At<Node>>),
}

impl At<Node> {
    /// A list's items, or a single value as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Node::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Short::deserialize(deserializer)? {
            Short::Value(node) => node,
            Short::Full(map) => Self::Map(map),
        })
    }
}

/// A setting with a short form, which is anything but a map, and a full one.
#[derive(Debug, Clone, PartialEq)]
pub enum Short<T> {
    Value(Node),
    Full(T),
}

struct ShortVisitor<T>(PhantomData<T>);

macro_rules! visit_scalars {
    ($($method:ident($($name:tt: $type:ty)?) => $node:expr,)*) => {$(
        fn $method<E: de::Error>(self $(, $name: $type)?) -> Result<Self::Value, E> {
            Ok(Short::Value($node))
        }
    )*};
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShortVisitor<T> {
    type Value = Short<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, a list or a map")
    }

    visit_scalars! {
        visit_unit() => Node::Null,
        visit_bool(value: bool) => Node::Bool(value),
        visit_i64(_: i64) => Node::Number,
        visit_u64(_: u64) => Node::Number,
        visit_i128(_: i128) => Node::Number,
        visit_u128(_: u128) => Node::Number,
        visit_f64(_: f64) => Node::Number,
        visit_str(text: &str) => Node::Text(text.into()),
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Short<T>, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>()?;
        Ok(Short::Value(Node::List(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Short<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Short::Full)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShortVisitor(PhantomData))
    }
}

macro_rules! inline_schema {
    ($name:ident $(<$inner:ident>)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$inner: JsonSchema>)? JsonSchema for $name$(<$inner>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

inline_schema!(At<T>, |generator| generator.subschema_for::<T>());
inline_schema!(Scalar, |_| json_schema!({"type": ["string", "number", "boolean"]}));
inline_schema!(Node, |_| json_schema!({}));
inline_schema!(Map<V>, |generator| {
    json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<V>()})
});
inline_schema!(Short<T>, |generator| {
    json_schema!({"anyOf": [{"not": {"type": "object"}}, generator.subschema_for::<T>()]})
});
