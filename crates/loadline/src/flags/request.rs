//! curl's flags, with curl's meanings. Their text is never a template.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use loadline_config::{
    PlanError,
    check::{Check, Statuses},
    http::{FORM, RequestTemplate},
    input::{self, BODY_LIMIT_MIB},
};
use loadline_load::Operation;
use loadline_net::{
    Address, DEFAULT_HEADERS, HttpVersion, Request, Resolve, authority, basic_auth, parse_header_name,
    parse_header_value, parse_method,
};
use loadline_plan::{Loading, Plan};
use secrecy::{ExposeSecret, SecretString};

use super::exposed;

const HEADING: &str = "Request (as in curl)";

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = HEADING, about = None, long_about = None)]
pub struct RequestFlags {
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long = "request", value_name = "METHOD", value_parser = parse_method)]
    pub method: Option<Method>,
    /// Add a header. `Name:` removes a default one, `Name;` sends it empty, @FILE reads one a line
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    pub headers: Vec<SecretString>,
    #[command(flatten)]
    pub data: Data,
    /// Ask for a gzip or brotli response
    #[arg(long)]
    pub compressed: bool,
    /// Basic authentication
    #[arg(short, long, value_name = "USER:PASSWORD")]
    pub user: Option<SecretString>,
    /// Do not verify the server's certificate
    #[arg(short = 'k', long)]
    pub insecure: bool,
    /// Follow redirects
    #[arg(short = 'L', long)]
    pub location: bool,
    /// Trust these PEM certificates instead of the system's
    #[arg(long, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// A PEM client certificate, and its key unless --key is given
    #[arg(long, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The PEM key of the client certificate
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// Connect to this address instead of looking the host up
    #[arg(long, value_name = "HOST:PORT:ADDRESS")]
    pub resolve: Vec<Resolve>,
    /// Use HTTP/2 if a TLS server offers it
    #[arg(long)]
    pub http2: bool,
    /// Use HTTP/2 without asking, also on http://
    #[arg(long)]
    pub http2_prior_knowledge: bool,
    /// The statuses that count as success, such as 201, 200,404 or 3xx [default: 2xx,304]
    #[arg(long, value_name = "STATUSES")]
    pub expect_status: Option<Statuses>,
    /// Text that the body of a successful response contains
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub expect_body: Option<SecretString>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum DataFlag {
    Text,
    Raw,
    Binary,
}

impl DataFlag {
    const ALL: [Self; 3] = [Self::Text, Self::Raw, Self::Binary];

    fn long(self) -> &'static str {
        match self {
            Self::Text => "data",
            Self::Raw => "data-raw",
            Self::Binary => "data-binary",
        }
    }

    fn arg(self) -> Arg {
        let arg = Arg::new(self.long()).long(self.long()).value_name("DATA").help_heading(HEADING);
        let arg = arg.action(ArgAction::Append).allow_hyphen_values(true).value_parser(value_parser!(SecretString));
        match self {
            Self::Text => arg.short('d').help("The body. @FILE reads it without line breaks; repeats are joined by &"),
            Self::Raw => arg.help("Like --data, but @ is an ordinary character"),
            Self::Binary => arg.help("Like --data, but @FILE is sent byte for byte"),
        }
    }

    fn read(self, value: &str) -> Result<Vec<u8>, String> {
        match value.strip_prefix('@').filter(|_| self != Self::Raw) {
            None => Ok(value.into()),
            Some(source) => {
                let mut bytes = read_source(source)?;
                bytes.retain(|byte| self == Self::Binary || !b"\r\n\0".contains(byte));
                Ok(bytes)
            }
        }
    }
}

/// The pieces of the body in the order typed, which derived flags would lose.
#[derive(Debug, Clone, Default)]
pub struct Data(Vec<(DataFlag, SecretString)>);

impl Data {
    pub(crate) fn push_binary(&mut self, piece: String) {
        self.0.push((DataFlag::Binary, piece.into()));
    }
}

impl FromArgMatches for Data {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut pieces = Vec::new();
        for flag in DataFlag::ALL {
            let values = matches.get_many::<SecretString>(flag.long()).into_iter().flatten();
            pieces.extend(matches.indices_of(flag.long()).into_iter().flatten().zip(values.map(|v| (flag, v.clone()))));
        }
        pieces.sort_by_key(|(position, _)| *position);
        Ok(Self(pieces.into_iter().map(|(_, piece)| piece).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|data| *self = data)
    }
}

impl Args for Data {
    fn augment_args(command: Command) -> Command {
        command.args(DataFlag::ALL.map(DataFlag::arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl RequestFlags {
    /// The plan of a URL, a plan file or a built-in suite. The flags that concern connections override a file's.
    pub fn plan(&self, target: &str, loading: &Loading) -> Result<Plan, PlanError> {
        if Plan::is_file(target) {
            self.refuse_request_flags()?;
        }
        self.configure(Plan::open(target, loading, || self.plan_of_url(target))?)
    }

    /// Its names go into reports, so they hold neither the path nor the query.
    fn plan_of_url(&self, url: &str) -> Result<Plan, PlanError> {
        let request = self.request(url)?;
        let (name, method) = (authority(&request.url).to_owned(), request.method.as_str().to_lowercase());
        let action = RequestTemplate::fixed(request, self.location).into();
        Ok(Plan::single(&name, Operation::single(method, action, self.check()?)))
    }

    pub(crate) fn request(&self, url: &str) -> Result<Request, PlanError> {
        let Address { url, credentials } = Address::parse(url).map_err(|why| PlanError::flag("the URL", why))?;
        let mut pieces = Vec::new();
        for (flag, value) in &self.data.0 {
            pieces.push(
                flag.read(value.expose_secret()).map_err(|why| PlanError::flag(&format!("--{}", flag.long()), why))?,
            );
        }
        let has_body = !pieces.is_empty();
        let body = pieces.join(&b'&');
        let credentials = match exposed(&self.user) {
            Some(user) if !user.contains(':') => {
                return Err(PlanError::flag("-u", "write USER:PASSWORD, or USER: for an empty password"));
            }
            Some(user) => Some(user.as_bytes().to_vec()),
            None => credentials,
        };
        let authorization = credentials.as_deref().map(basic_auth);
        let implied = [
            authorization.as_deref().map(|value| (header::AUTHORIZATION, value)),
            self.compressed.then_some((header::ACCEPT_ENCODING, "gzip, br")),
            has_body.then_some((header::CONTENT_TYPE, FORM)),
        ];
        let implied = DEFAULT_HEADERS.into_iter().chain(implied.into_iter().flatten());
        let headers = self.headers(implied, body.len()).map_err(|why| PlanError::flag("-H", why))?;
        let method = self.method.clone().unwrap_or(if has_body { Method::POST } else { Method::GET });
        Ok(Request { method, url, headers, body: body.into() })
    }

    fn headers<'a>(
        &self,
        implied: impl Iterator<Item = (HeaderName, &'a str)>,
        body_length: usize,
    ) -> Result<HeaderMap, String> {
        let mut given = Vec::new();
        for text in self.headers.iter().map(ExposeSecret::expose_secret) {
            match text.strip_prefix('@') {
                None => given.push(parse_header(text)?),
                Some(source) => {
                    let lines = input::read_text(Path::new(source), BODY_LIMIT_MIB)?;
                    for line in lines.lines().filter(|line| !line.trim().is_empty()) {
                        given.push(parse_header(line)?);
                    }
                }
            }
        }
        let mut headers = HeaderMap::new();
        for (name, value) in implied.filter(|(name, _)| given.iter().all(|(other, _)| other != name)) {
            headers.insert(&name, parse_header_value(&name, value)?);
        }
        for (name, value) in given.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            headers.try_append(name, value).map_err(|_| "there are too many headers")?;
        }
        match headers.remove(header::CONTENT_LENGTH) {
            Some(length) if length != body_length.to_string() => {
                Err(format!("the body has {body_length} bytes, which is not its content-length; remove that header"))
            }
            _ => Ok(headers),
        }
    }

    pub(crate) fn check(&self) -> Result<Check, PlanError> {
        let text = exposed(&self.expect_body);
        if text == Some("") {
            return Err(PlanError::flag("--expect-body", "every body contains the empty text; give some text"));
        }
        Ok(Check::new(self.expect_status.clone(), text))
    }

    /// A plan file describes its own requests, so a flag that shapes one would be silently lost.
    fn refuse_request_flags(&self) -> Result<(), PlanError> {
        let given = [
            (self.method.is_some(), "-X", "method"),
            (!self.headers.is_empty(), "-H", "headers"),
            (!self.data.0.is_empty(), "-d", "body"),
            (self.compressed, "--compressed", "headers"),
            (self.user.is_some(), "-u", "auth"),
            (self.location, "-L", "follow_redirects"),
            (self.expect_status.is_some(), "--expect-status", "check"),
            (self.expect_body.is_some(), "--expect-body", "check"),
        ];
        given.into_iter().find(|(given, ..)| *given).map_or(Ok(()), |(_, flag, key)| {
            Err(PlanError::flag(flag, format!("this flag is for a URL; in a plan, use the key `{key}`")))
        })
    }

    /// Lays the flags that concern connections over what is already set.
    pub(crate) fn configure(&self, mut plan: Plan) -> Result<Plan, PlanError> {
        let connections = &mut plan.connections;
        if self.http2_prior_knowledge {
            connections.version = HttpVersion::Http2;
        } else if self.http2 {
            connections.version = HttpVersion::Negotiate;
        }
        connections.resolve.splice(..0, self.resolve.iter().cloned());
        let tls = &mut connections.tls;
        tls.insecure |= self.insecure;
        let files = [
            ("--cacert", &self.cacert, &mut tls.ca),
            ("--cert", &self.cert, &mut tls.certificate),
            ("--key", &self.key, &mut tls.key),
        ];
        for (flag, path, pem) in files {
            if let Some(path) = path {
                *pem = Some(input::read_pem(path).map_err(|why| PlanError::flag(flag, why))?);
            }
        }
        Ok(plan)
    }
}

/// A header without a value is one to leave out.
fn parse_header(text: &str) -> Result<(HeaderName, Option<HeaderValue>), String> {
    match (text.split_once(':'), text.trim_end().strip_suffix(';')) {
        (Some((name, value)), _) => {
            let name = parse_header_name(name.trim())?;
            let value = parse_header_value(&name, value)?;
            Ok((name, Some(value).filter(|value| !value.is_empty())))
        }
        (None, Some(name)) => Ok((parse_header_name(name.trim())?, Some(HeaderValue::from_static("")))),
        (None, None) => Err("a colon is missing; write the header in quotes, as in -H 'Name: value'".into()),
    }
}

/// What follows an `@`: a file, or `-` for standard input.
fn read_source(source: &str) -> Result<Vec<u8>, String> {
    match source {
        "-" => input::read_standard_input(BODY_LIMIT_MIB),
        path => input::read(Path::new(path), BODY_LIMIT_MIB),
    }
    .map(Vec::from)
}
