//! UTC times that advance with the monotonic clock, so that a step of the system's changes no duration.

use std::time::Instant;

use jiff::Timestamp;
use loadline_core::moment::Moment;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    instant: Instant,
    moment: Moment,
}

impl Clock {
    pub fn start() -> Self {
        Self { instant: Instant::now(), moment: Timestamp::now().into() }
    }

    pub fn now(self) -> Moment {
        self.moment + self.instant.elapsed()
    }

    pub fn instant(self, at: Moment) -> tokio::time::Instant {
        (self.instant + at.since(self.moment)).into()
    }

    pub async fn sleep_until(self, at: Moment) {
        tokio::time::sleep_until(self.instant(at)).await;
    }
}
