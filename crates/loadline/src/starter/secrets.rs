//! Moves credentials out of a request's text and into environment variables.

/// An environment variable that a starter plan needs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SecretVariable {
    pub variable: String,
    /// Where its value was, such as "the header `cookie`".
    pub place: String,
}

#[derive(Default)]
pub struct SecretVariables(pub Vec<SecretVariable>);

impl SecretVariables {
    /// A template for a value that is known to be secret.
    pub fn variable(&mut self, name: &str, place: String) -> String {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        // The prefix keeps clear of variables that a shell sets, such as USER and PWD.
        let mut variable = format!("API_{}", name.trim_start_matches("X_").trim_start_matches("API_"));
        if self.0.iter().any(|secret| secret.variable == variable) {
            variable += &format!("_{}", self.0.len() + 1);
        }
        let template = format!("{{{{ env.{variable} }}}}");
        self.0.push(SecretVariable { variable, place });
        template
    }

    /// A template for the value of a header, parameter or field (its `kind`), secret or not.
    pub fn template(&mut self, kind: &str, name: &str, value: &str) -> String {
        if is_secret(name) && !value.is_empty() {
            self.variable(name, format!("the {kind} `{}`", name.escape_debug()))
        } else {
            literal(value)
        }
    }
}

/// A template that renders as `text`.
pub fn literal(text: &str) -> String {
    text.replace("{{", "{{ '{{' }}")
}

/// Whether a header, parameter or field of this name is likely to hold a credential.
pub fn is_secret(name: &str) -> bool {
    const PARTS: [&str; 14] = [
        "authoriz",
        "authentic",
        "cookie",
        "token",
        "secret",
        "passw",
        "passphrase",
        "apikey",
        "accesskey",
        "session",
        "csrf",
        "xsrf",
        "signature",
        "credential",
    ];
    const WORDS: [&str; 8] = ["auth", "key", "pass", "pwd", "jwt", "sig", "sid", "otp"];
    let name = name.to_lowercase();
    PARTS.iter().any(|part| name.contains(part))
        || name.split(['-', '_', '.']).any(|word| WORDS.contains(&word))
        || name
            .strip_suffix("key")
            .is_some_and(|kind| !["sort", "partition", "cache", "primary", "foreign"].contains(&kind))
}
