//! The command line as a report may show it: no paths, queries, bodies or credentials.

use std::{any::TypeId, path::Path};

use clap::{Arg, Command};
use loadline_core::units::Rate;
use loadline_net::has_scheme;
use secrecy::SecretString;

const HIDDEN: &str = "REDACTED";

/// `command` is the definition of the subcommand that was run. A flag is hidden if its value has a secret's type.
pub fn redact_command(command: &Command, words: &[String]) -> String {
    let mut pending = None;
    let words = words.iter().map(|word| match pending.take() {
        Some(flag) => hide(flag, word),
        None => match split_secret(command, word) {
            Some((flag, name, "")) if !name.ends_with('=') => {
                pending = Some(flag);
                word.clone()
            }
            Some((flag, name, value)) => format!("{name}{}", hide(flag, value)),
            None => match word.split_once('=').filter(|_| word.starts_with("--")) {
                Some((name, value)) => format!("{name}={}", hide_url(value)),
                None => hide_url(word),
            },
        },
    });
    words.map(|word| quote(&word)).collect::<Vec<_>>().join(" ")
}

/// Splits a flag that takes a secret from any value in the same word.
fn split_secret<'c, 'w>(command: &'c Command, word: &'w str) -> Option<(&'c Arg, &'w str, &'w str)> {
    let (flag, end) = if let Some(long) = word.strip_prefix("--") {
        let name = long.split('=').next()?;
        (command.get_arguments().find(|flag| flag.get_long() == Some(name))?, name.len() + 2)
    } else {
        // In a cluster such as `-kLH`, the first flag that takes a value takes the rest of the word.
        let taking = |letter| {
            command.get_arguments().find(|it| it.get_short() == Some(letter) && it.get_action().takes_values())
        };
        word.strip_prefix('-')?.char_indices().find_map(|(at, letter)| Some((taking(letter)?, at + 2)))?
    };
    let (name, value) = word.split_at(end + usize::from(word[end..].starts_with('=')));
    is_secret(flag).then_some((flag, name, value))
}

fn is_secret(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<SecretString>()
}

fn hide(flag: &Arg, value: &str) -> String {
    match value.split_once(':').filter(|_| flag.get_long() == Some("header")) {
        Some((name, _)) => format!("{name}: {HIDDEN}"),
        None => HIDDEN.into(),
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
        redact_command(crate::definition().find_subcommand("run").unwrap(), &shlex::split(line).unwrap())
    }

    /// A new flag of free text is recorded as typed, unless it is a `SecretString`.
    #[test]
    fn the_flags_of_free_text_that_reports_show_are_known() {
        let definition = crate::definition();
        let flags = ["run", "matrix", "audit"]
            .into_iter()
            .flat_map(|name| definition.find_subcommand(name).unwrap().get_arguments());
        let shown = flags.filter(|flag| flag.get_value_parser().type_id() == TypeId::of::<String>());
        insta::assert_snapshot!(shown.filter_map(Arg::get_long).collect::<Vec<_>>().join(" "), @"scenario mcp-tool mcp-prompt remote-binary image context namespace instance-label scenarios service stage-duration worker-backend scenario retry-profile plant base-url metrics-url database-url dispatch-mode receiver-public-url compose-project");
    }

    #[test]
    fn no_spelling_leaks() {
        let spellings = "-H 'a: s3cret' -Ha:s3cret -H=a:s3cret -kH a:s3cret -kLHa:s3cret --header=a:s3cret --header s3cret \
            -d s3cret -ds3cret -d -s3cret --data=s3cret --data-raw s3cret --data-binary @s3cret -u a:s3cret -kua:s3cret \
            --user=s3cret: --expect-body s3cret --mcp-args s3cret --mcp-command='run s3cret' --mcp-resource s3cret \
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
