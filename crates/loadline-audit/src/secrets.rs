//! Removes secrets from text by their values, wherever a sender or a library may have repeated them.

use std::cell::RefCell;

use url::form_urlencoded::byte_serialize;

#[derive(Debug, Default)]
pub struct Secrets(RefCell<Vec<String>>);

impl Secrets {
    pub fn add(&self, secret: &str) {
        let quoted = format!("{secret:?}");
        let spellings =
            [secret.into(), byte_serialize(secret.as_bytes()).collect(), quoted[1..quoted.len() - 1].into()];
        let mut known = self.0.borrow_mut();
        known.extend(spellings.into_iter().filter(|spelling: &String| !spelling.is_empty()));
        // The longest first, or a secret that holds another would be left half shown.
        known.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
        known.dedup();
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.borrow().iter().fold(text.to_owned(), |text, secret| hide(&text, secret))
    }
}

/// A secret of a few characters is hidden only as a whole word, or it would blot out parts of others.
fn hide(text: &str, secret: &str) -> String {
    let (mut hidden, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once(secret) {
        hidden += before;
        let is_in_word = hidden.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric);
        hidden += if secret.len() < 6 && is_in_word { secret } else { "REDACTED" };
        rest = after;
    }
    hidden + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_as_text_in_a_url_and_in_json() {
        let secrets = Secrets::default();
        ["", "a\"b", "a\"b/c"].into_iter().for_each(|secret| secrets.add(secret));
        assert_eq!(secrets.redact(r#"a"b/c a%22b%2Fc a\"b."#), "REDACTED REDACTED REDACTED.");
        ["k", "s3cret"].into_iter().for_each(|secret| secrets.add(secret));
        assert_eq!(secrets.redact("hook k as3cret"), "hook REDACTED aREDACTED");
    }
}
