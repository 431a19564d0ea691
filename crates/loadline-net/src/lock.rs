//! The one way in which a mutex is taken.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: a load thread's panic ends the run by itself, and the others still have sessions to close.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
