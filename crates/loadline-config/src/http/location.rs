//! A request's URL. Values can fill its path and query, but cannot choose its host.

use loadline_net::{Address, has_scheme};
use serde::{Deserialize, Serialize};
use url::Url;

use super::body::write_pairs;
use crate::{
    template::{Builder, Escape, Piece, RenderError, Scope, Template, Values},
    yaml::{At, Map, Node, YamlError},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Location {
    template: Template,
    /// The part of the URL that is fixed. Absent when the whole URL is captured.
    pub known: Option<Url>,
    pub credentials: Option<Vec<u8>>,
    /// The target that the URL begins with.
    pub target: Option<String>,
}

/// Fills the place of a URL that is always rendered. The domain is reserved and never resolves.
pub fn placeholder() -> Url {
    Url::parse("http://captured.invalid/").expect("the literal is a URL")
}

impl Location {
    pub fn compile(text: At<&str>, query: &Map<At<Node>>, scope: &Scope) -> Result<Self, YamlError> {
        let pieces = scope.pieces(text)?;
        let (target, captured) = match pieces.first() {
            Some(Piece::Term(first)) => (first.target.clone(), first.raw && first.is_variable()),
            _ => (None, false),
        };
        let mut builder = Builder::new(scope);
        let (mut prefix, mut after_slash) = (None, false);
        for piece in pieces {
            let so_far = builder.outline();
            let term = match piece {
                Piece::Term(term) => term,
                // A target may end in a slash, and so may the text after it begin.
                Piece::Text(text) => {
                    builder.bytes(text.strip_prefix('/').filter(|_| after_slash).unwrap_or(text));
                    continue;
                }
            };
            let after_scheme =
                so_far.split_once("://").filter(|_| has_scheme(&so_far)).map_or(&*so_far, |split| split.1);
            let in_host = !captured && builder.is_constant() && !after_scheme.contains(['/', '?']);
            let escape = match (term.raw, in_host && !term.is_constant()) {
                (true, true) if !after_scheme.is_empty() => Escape::Path,
                (_, true) => return Err(text.error(UNFIXED_HOST)),
                (true, false) => Escape::None,
                (false, false) if so_far.is_empty() && !captured => return Err(text.error(ENCODED_URL)),
                (false, false) if so_far.contains('?') => Escape::Component,
                (false, false) => Escape::Segment,
            };
            if !term.is_constant() {
                prefix.get_or_insert(so_far);
            }
            let is_constant = term.is_constant();
            builder.term(term, escape, text.span)?;
            // The outline has nothing for a value that varies, so a slash at its end would be the one before that.
            after_slash = is_constant && builder.outline().ends_with('/');
        }
        let outline = builder.outline();
        if outline.contains('#') {
            return Err(text.error("nothing after `#` would be sent; remove it, or write it as %23"));
        }
        if !query.is_empty() {
            builder.bytes(if outline.contains('?') { "&" } else { "?" });
            write_pairs(&mut builder, query, scope)?;
        }
        let template = builder.finish();
        if captured {
            return Ok(Self { template, known: None, credentials: None, target });
        }
        let Address { url, credentials } = text.span.holding(prefix.unwrap_or(outline)).parse_with(Address::parse)?;
        Ok(Self { template, known: Some(url), credentials, target })
    }

    pub fn is_constant(&self) -> bool {
        self.template.constant().is_some()
    }

    pub fn render(&self, values: &mut Values) -> Result<Url, RenderError> {
        let bytes = self.template.render(values)?;
        let text = str::from_utf8(&bytes).ok().filter(|text| self.known.is_some() || has_scheme(text));
        text.and_then(|text| Address::parse(text).ok()).map(|address| address.url).ok_or(RenderError::NotUrl)
    }
}

const UNFIXED_HOST: &str = "the host must be known before the run; end it with `/`, or add `| raw` to a value that \
    is a whole path or a captured URL";
const ENCODED_URL: &str = "this value would be percent-encoded; begin the URL with a target, or add `| raw`";
