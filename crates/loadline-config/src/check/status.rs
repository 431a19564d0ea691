//! Sets of HTTP statuses.

use std::{ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};

/// Status codes and classes, typed as `200`, `200,404` or `2xx`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statuses(pub Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|range| range.contains(&status))
    }
}

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |term: &str| {
            let term = term.trim().to_ascii_lowercase();
            let (first, last) = match term.strip_suffix("xx") {
                Some(class) => (format!("{class}00").parse(), format!("{class}99").parse()),
                None => (term.parse(), term.parse()),
            };
            match (first, last) {
                (Ok(first @ 100..=599), Ok(last)) => Ok(first..=last),
                _ => Err(format!("`{term}` is not a status from 100 to 599 or a class such as 2xx")),
            }
        };
        text.split(',').map(range).collect::<Result<_, _>>().map(Self)
    }
}

impl std::fmt::Display for Statuses {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let term = |range: &RangeInclusive<u16>| match range.len() {
            1 => range.start().to_string(),
            _ => format!("{}xx", range.start() / 100),
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(", "))
    }
}
