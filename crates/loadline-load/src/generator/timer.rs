//! Sleeps to within tens of microseconds. tokio's timer wakes about a millisecond late, which would be
//! counted as the target's latency; spinning would take a core from a target on the same machine.

pub use platform::Timer;

#[cfg(target_os = "linux")]
mod platform {
    use std::{io, os::fd::OwnedFd, time::Instant};

    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
    };
    use tokio::io::{Interest, unix::AsyncFd};

    pub struct Timer(AsyncFd<OwnedFd>);

    impl Timer {
        #[expect(deprecated, reason = "only unsound for a descriptor that is not owned; its successor is unsafe")]
        pub fn new() -> io::Result<Self> {
            let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
            AsyncFd::with_interest(timer, Interest::READABLE).map(Self)
        }

        /// May return early, after a sleep that was cancelled.
        pub async fn sleep_until(&self, deadline: Instant) {
            let wait = deadline.saturating_duration_since(Instant::now());
            let it_value = Timespec { tv_sec: wait.as_secs() as i64, tv_nsec: wait.subsec_nanos().into() };
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            // Setting the timer also resets it, which saves reading it. A wait of zero would disarm it.
            if wait.is_zero() || timerfd_settime(self.0.get_ref(), TimerfdTimerFlags::empty(), &setting).is_err() {
                return tokio::task::yield_now().await;
            }
            if let Ok(mut expired) = self.0.readable().await {
                expired.clear_ready();
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub struct Timer;

    impl Timer {
        pub fn new() -> std::io::Result<Self> {
            Ok(Self)
        }

        pub async fn sleep_until(&self, deadline: std::time::Instant) {
            tokio::time::sleep_until(deadline.into()).await;
        }
    }
}
