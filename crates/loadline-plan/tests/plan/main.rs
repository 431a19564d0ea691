//! Flags and plan files as users write them.
#![allow(clippy::unwrap_used)]

mod flags;
