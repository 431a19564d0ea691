//! The slots that serve requests, first come first served. A request keeps its place even if its client hangs up.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use clap::error::ErrorKind;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;

use super::{QueueArgs, Work};
use crate::ServeError;

const MAX_THREADS: u32 = 1024;

pub enum Slots {
    Sleeping(Timetable),
    Burning(Burners),
}

/// One request's place in the queue.
pub enum Turn {
    Over,
    EndsAt(Instant),
    EndsWith(oneshot::Receiver<()>),
}

impl Slots {
    pub fn new(args: &QueueArgs) -> Result<Self, ServeError> {
        match args.work {
            Work::Sleep => Ok(Self::Sleeping(Timetable::new(args))),
            Work::Cpu if args.slots <= MAX_THREADS => Ok(Self::Burning(Burners::new(args)?)),
            Work::Cpu => {
                let message = format!("--work cpu runs a thread for each slot; lower --slots to {MAX_THREADS} or less");
                Err(clap::Error::raw(ErrorKind::ArgumentConflict, message).into())
            }
        }
    }

    /// How many requests are being served or waiting.
    pub fn present(&mut self, now: Instant) -> u32 {
        match self {
            Self::Sleeping(timetable) => timetable.present(now) as u32,
            Self::Burning(burners) => Arc::strong_count(&burners.presence) as u32 - 1,
        }
    }

    pub fn join(&mut self, now: Instant) -> Turn {
        match self {
            Self::Sleeping(timetable) => match timetable.book(now) {
                end if end > now => Turn::EndsAt(end),
                _ => Turn::Over,
            },
            Self::Burning(burners) => Turn::EndsWith(burners.submit()),
        }
    }
}

impl Turn {
    pub async fn finished(self) {
        match self {
            Self::Over => {}
            Self::EndsAt(end) => tokio::time::sleep_until(end.into()).await,
            Self::EndsWith(done) => drop(done.await),
        }
    }
}

/// Completion times by arithmetic. A timer that fires late delays one reply, but never the slot's next request.
pub struct Timetable {
    slots: usize,
    service_time: Duration,
    /// In order, because every request takes equally long.
    ends: VecDeque<Instant>,
}

impl Timetable {
    fn new(args: &QueueArgs) -> Self {
        Self { slots: args.slots as usize, service_time: args.service_time, ends: VecDeque::new() }
    }

    fn present(&mut self, now: Instant) -> usize {
        while self.ends.pop_front_if(|end| *end <= now).is_some() {}
        self.ends.len()
    }

    fn book(&mut self, now: Instant) -> Instant {
        let start = self.present(now).checked_sub(self.slots).map_or(now, |ahead| self.ends[ahead]);
        let end = start + self.service_time;
        self.ends.push_back(end);
        end
    }
}

/// A thread for each slot. They end when this is dropped.
pub struct Burners {
    jobs: mpsc::Sender<Job>,
    /// Each unfinished job holds a clone.
    presence: Arc<()>,
    _alive: Arc<()>,
}

struct Job {
    presence: Arc<()>,
    done: oneshot::Sender<()>,
}

impl Burners {
    fn new(args: &QueueArgs) -> io::Result<Self> {
        let (jobs, waiting) = mpsc::channel::<Job>();
        let (waiting, alive) = (Arc::new(Mutex::new(waiting)), Arc::new(()));
        for _ in 0..args.slots {
            let (waiting, alive, service_time) = (waiting.clone(), Arc::downgrade(&alive), args.service_time);
            thread::Builder::new().name("slot".into()).spawn(move || {
                while let Some(job) = waiting.lock().ok().and_then(|waiting| waiting.recv().ok()) {
                    let end = thread_cpu_time() + service_time;
                    while thread_cpu_time() < end && alive.strong_count() > 0 {
                        // Reading this clock is a system call; most of the time should be the process's own.
                        (0..500).for_each(|n| _ = std::hint::black_box(n));
                    }
                    drop(job.presence);
                    let _ = job.done.send(());
                }
            })?;
        }
        Ok(Self { jobs, presence: Arc::new(()), _alive: alive })
    }

    fn submit(&self) -> oneshot::Receiver<()> {
        let (done, wait) = oneshot::channel();
        // The threads hold the other end for as long as this one exists.
        let _ = self.jobs.send(Job { presence: self.presence.clone(), done });
        wait
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::{super::tests::args, *};

    #[test]
    fn overload_completes_at_capacity_and_less_never_waits() {
        for flags in ["--slots 4 --service-time 1s", "--slots 3 --service-time 7ms", "--slots 2 --service-time 100us"] {
            let (args, start) = (args(flags), Instant::now());
            let capacity = args.capacity().get();
            let arrivals =
                |load: f64| (0..12_000).map(move |n| start + Duration::from_secs_f64(f64::from(n) / capacity / load));

            let mut timetable = Timetable::new(&args);
            assert!(arrivals(0.999).all(|at| timetable.book(at) == at + args.service_time), "{flags}");

            let mut timetable = Timetable::new(&args);
            let ends: Vec<_> = arrivals(1.5).map(|at| timetable.book(at)).collect();
            let throughput = 12_000.0 / (ends[11_999] - start).as_secs_f64();
            assert!(ends.is_sorted() && (throughput / capacity - 1.0).abs() < 0.001, "{flags}: {throughput}");
        }
    }
}
