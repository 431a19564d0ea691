//! A curl command: the flags that Loadline shares with it, and the others that pasted commands often have.

use clap::{ArgAction, CommandFactory, FromArgMatches, Parser};
use http::Method;
use loadline_config::PlanError;
use secrecy::ExposeSecret;
use url::form_urlencoded::byte_serialize;

use super::form::FormPart;
use crate::flags::RequestFlags;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct Curl {
    #[arg(value_name = "URL", required_unless_present = "named_url", conflicts_with = "named_url")]
    url: Option<String>,
    #[arg(long = "url")]
    named_url: Option<String>,
    #[command(flatten)]
    flags: RequestFlags,
    #[arg(short = 'A', long)]
    user_agent: Option<String>,
    #[arg(short = 'b', long)]
    cookie: Vec<String>,
    #[arg(short = 'e', long)]
    referer: Option<String>,
    #[arg(long)]
    oauth2_bearer: Option<String>,
    #[arg(short = 'I', long)]
    head: bool,
    #[arg(long)]
    json: Option<String>,
    #[arg(long)]
    data_urlencode: Vec<String>,
    #[arg(short = 'F', long)]
    form: Vec<String>,
    #[arg(long)]
    form_string: Vec<String>,
    #[arg(short = 'g', long)]
    globoff: bool,
    /// These change only what curl prints, or ask for what is done anyway.
    #[arg(short = 's', long = "silent", action = ArgAction::Count, short_aliases = ['S', 'v', 'i', 'f', 'N'],
        aliases = ["show-error", "verbose", "include", "fail", "no-buffer", "http1.1"])]
    _display: u8,
    #[arg(short = 'o', long = "output")]
    _output: Option<String>,
}

/// The URL, flags and multipart body of a command that has been split into words, with or without `curl` before them.
pub fn parse(words: &[String]) -> Result<(String, RequestFlags, Vec<FormPart>), PlanError> {
    let words = words.strip_prefix(&["curl".to_owned()]).unwrap_or(words);
    let unreadable = |error: clap::Error| {
        let why = error.to_string();
        let why = why.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        PlanError::new(format!("cannot read the command: {why}; give one URL, and leave out flags that Loadline lacks"))
    };
    let matches = Curl::command().try_get_matches_from(words).map_err(unreadable)?;
    let curl = Curl::from_arg_matches(&matches).map_err(unreadable)?;
    // A server may read parts as they come, so the two flags keep their order.
    let places = |flag| matches.indices_of(flag).into_iter().flatten();
    let mut parts: Vec<_> = places("form").zip(curl.form.iter().map(|field| FormPart::parse(field))).collect();
    parts.extend(places("form_string").zip(curl.form_string.iter().map(|field| FormPart::literal(field))));
    parts.sort_by_key(|(place, _)| *place);
    let parts = parts.into_iter().map(|(_, part)| part).collect::<Result<Vec<_>, _>>()?;
    if curl.cookie.iter().any(|cookie| !cookie.contains('=')) {
        return Err(PlanError::flag("-b", "give the cookies themselves, as in -b 'name=value', not a file"));
    }
    let mut flags = curl.flags;
    // A browser's content-length counts the body as the browser encoded it.
    flags.headers.retain(|header| !header.expose_secret().to_lowercase().starts_with("content-length:"));
    if !parts.is_empty() {
        // The plan sets this itself, with its boundary.
        flags.headers.retain(|header| {
            !header.expose_secret().to_lowercase().replace(' ', "").starts_with("content-type:multipart/form-data")
        });
        flags.method.get_or_insert(Method::POST);
    }
    let json = curl.json.is_some().then(|| "application/json".to_owned());
    let implied = [
        ("user-agent:", curl.user_agent),
        ("cookie:", Some(curl.cookie.join("; ")).filter(|cookies| !cookies.is_empty())),
        ("referer:", curl.referer),
        ("authorization:", curl.oauth2_bearer.map(|token| format!("Bearer {token}"))),
        ("content-type:", json.clone()),
        ("accept:", json),
    ];
    for (name, value) in implied {
        if !flags.headers.iter().any(|header| header.expose_secret().to_lowercase().starts_with(name)) {
            flags.headers.extend(value.map(|value| format!("{name} {value}").into()));
        }
    }
    curl.json.into_iter().for_each(|json| flags.data.push_binary(json));
    for field in curl.data_urlencode {
        let (name, value) = field.split_once('=').ok_or(PlanError::flag("--data-urlencode", "write NAME=VALUE"))?;
        flags.data.push_binary(format!("{name}={}", byte_serialize(value.as_bytes()).collect::<String>()));
    }
    flags.method = flags.method.or(curl.head.then_some(Method::HEAD));
    let mut url = curl.url.or(curl.named_url).unwrap_or_default();
    // Browsers escape the characters that curl would read as a range or a set.
    for special in ["[", "]", "{", "}"].into_iter().filter(|_| !curl.globoff) {
        url = url.replace(&format!("\\{special}"), special);
    }
    Ok((url, flags, parts))
}
