//! Everything outside the command line that a plan is made from: files, variables, standard input and free ports.
//!
//! A controller notes them as it compiles a plan. A generator compiles the same plan from the notes, and so reads nothing
//! of its own machine. Whatever compiles a plan must therefore ask through [`consult`].

use std::{cell::RefCell, collections::BTreeMap, fmt::Debug};

use bytes::Bytes;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Inputs(pub BTreeMap<String, Bytes>);

enum Mode {
    Noting(Inputs),
    Replaying(Inputs),
}

thread_local! {
    static MODE: RefCell<Option<Mode>> = const { RefCell::new(None) };
}

impl Inputs {
    /// What `compile` gives, and what it read.
    pub fn note<T>(compile: impl FnOnce() -> T) -> (T, Self) {
        MODE.set(Some(Mode::Noting(Self::default())));
        let compiled = compile();
        (compiled, if let Some(Mode::Noting(inputs)) = MODE.take() { inputs } else { Self::default() })
    }

    pub fn replay<T>(self, compile: impl FnOnce() -> T) -> T {
        MODE.set(Some(Mode::Replaying(self)));
        let compiled = compile();
        MODE.set(None);
        compiled
    }
}

/// They hold secrets.
impl Debug for Inputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

/// Whether answers are being noted or replayed, so that a file must be read whole.
pub(crate) fn are_kept() -> bool {
    MODE.with_borrow(Option::is_some)
}

/// The answer of `ask`, or on a generator the one that the controller had. A failure there is a failure here.
pub(crate) fn consult(
    kind: &str,
    subject: impl Debug,
    ask: impl FnOnce() -> Result<Bytes, String>,
) -> Result<Bytes, String> {
    let name = format!("{kind} {subject:?}");
    MODE.with_borrow_mut(|mode| match mode {
        None => ask(),
        Some(Mode::Noting(Inputs(notes))) => match notes.get(&name) {
            Some(answer) => Ok(answer.clone()),
            None => ask().inspect(|answer| drop(notes.insert(name, answer.clone()))),
        },
        Some(Mode::Replaying(Inputs(notes))) => notes.get(&name).cloned().ok_or(format!("the {name} was not sent")),
    })
}

/// Like [`consult`], for a text that may be absent.
pub(crate) fn consult_text(kind: &str, subject: impl Debug, ask: impl FnOnce() -> Option<String>) -> Option<String> {
    let answer = consult(kind, subject, || ask().map(Bytes::from).ok_or_else(String::new));
    String::from_utf8(answer.ok()?.into()).ok()
}
