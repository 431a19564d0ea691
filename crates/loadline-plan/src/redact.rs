//! The command line as a report may show it: no paths, queries, bodies or credentials.

use std::path::Path;

use loadline_core::units::Rate;

use crate::address::has_scheme;

const HIDDEN: &str = "REDACTED";

pub fn redact_command(args: &[String]) -> String {
    let mut pending = None;
    let words = args.iter().map(|word| match pending.take() {
        Some(secret) => hide(secret, word),
        None => match split_flag(word) {
            Some((secret, flag, "")) if !flag.ends_with('=') => {
                pending = Some(secret);
                word.clone()
            }
            Some((secret, flag, value)) => format!("{flag}{}", hide(secret, value)),
            None => match word.split_once('=').filter(|_| word.starts_with("--")) {
                Some((flag, value)) => format!("{flag}={}", hide_url(value)),
                None => hide_url(word),
            },
        },
    });
    words.map(|word| quote(&word)).collect::<Vec<_>>().join(" ")
}

#[derive(Clone, Copy)]
enum Secret {
    Whole,
    HeaderValue,
}

/// Splits a flag that takes a secret from any value in the same word.
fn split_flag(word: &str) -> Option<(Secret, &str, &str)> {
    let (secret, end) = if let Some(long) = word.strip_prefix("--") {
        let name = long.split('=').next()?;
        let secret = match name {
            "header" => Secret::HeaderValue,
            "data" | "data-raw" | "data-binary" | "user" | "expect-body" | "sse-marker" | "mcp-args"
            | "mcp-command" | "ssh-command" => Secret::Whole,
            _ if ["-key", "secret", "token", "password"].iter().any(|end| name.ends_with(end)) => Secret::Whole,
            _ => return None,
        };
        (secret, name.len() + 2)
    } else {
        // In a cluster such as `-kLH`, the first flag that takes a value takes the rest of the word.
        let at = word.strip_prefix('-')?.find(['H', 'd', 'u', 'X'])? + 1;
        match &word[at..=at] {
            "X" => return None,
            "H" => (Secret::HeaderValue, at + 1),
            _ => (Secret::Whole, at + 1),
        }
    };
    let (flag, value) = word.split_at(end + usize::from(word[end..].starts_with('=')));
    Some((secret, flag, value))
}

fn hide(secret: Secret, value: &str) -> String {
    match (secret, value.split_once(':')) {
        (Secret::HeaderValue, Some((name, _))) => format!("{name}: {HIDDEN}"),
        _ => HIDDEN.into(),
    }
}

/// A URL needs no scheme, so any word that could be one is cut down to its host and port.
fn hide_url(word: &str) -> String {
    let (scheme, rest) = word.split_at(word.find("://").filter(|_| has_scheme(word.trim())).map_or(0, |at| at + 3));
    if scheme.is_empty() && (word.starts_with(['/', '.']) || word.parse::<Rate>().is_ok() || Path::new(word).exists()) {
        return word.into();
    }
    let (authority, path) = rest.split_at(rest.find(['/', '\\', '?', '#']).unwrap_or(rest.len()));
    let path = if matches!(path, "" | "/") { path.into() } else { format!("/{HIDDEN}") };
    match authority.rsplit_once('@') {
        Some((_, host)) => format!("{scheme}{HIDDEN}@{host}{path}"),
        None => format!("{scheme}{authority}{path}"),
    }
}

/// Quotes only what a shell would change, so that `--slo=p95=1s,errors=1%` stays as typed.
fn quote(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_=+%,.:/@".contains(c));
    if plain { word.into() } else { shlex::try_quote(word).map_or(HIDDEN.into(), String::from) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(line: &str) -> String {
        redact_command(&shlex::split(line).unwrap())
    }

    #[test]
    fn no_spelling_leaks() {
        let spellings = "-H 'a: s3cret' -Ha:s3cret -H=a:s3cret -kH a:s3cret -kLHa:s3cret --header=a:s3cret --header s3cret \
            -d s3cret -ds3cret -d -s3cret --data=s3cret --data-raw s3cret --data-binary @s3cret -u a:s3cret -kua:s3cret \
            --user=s3cret: --expect-body s3cret --mcp-args s3cret --mcp-command='run s3cret' --api-key s3cret \
            http://s3cret:s3cret@host/s3cret?s3cret host:80/s3cret host?s3cret s3cret@host host/a?b=http://s3cret \
            --database-url=postgres://a:s3cret@db/s3cret --data= host/s3cret -- host#s3cret";
        assert!(!redact(spellings).contains("s3cret"), "{}", redact(spellings));
    }

    #[test]
    fn the_rest_stays_as_typed() {
        assert_eq!(
            redact("loadline run http://a:b@localhost:8080/x?y -XHEAD -H 'x-key: 1' --rate 30/min --slo=p95=1s"),
            "loadline run http://REDACTED@localhost:8080/REDACTED -XHEAD -H 'x-key: REDACTED' --rate 30/min --slo=p95=1s"
        );
    }
}
