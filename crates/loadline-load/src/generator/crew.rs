//! Hands each slot to a task that has finished an earlier one. Starting a task for every slot would cost a
//! fifth of the generator's own CPU time.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    task::{Poll, Waker},
};

/// An overload leaves thousands of tasks with nothing to do. Beyond this many, they end.
const MOST_IDLE: usize = 256;

pub struct Crew<J> {
    /// The most recently busy is on top, with its state still in the cache.
    idle: RefCell<Vec<Rc<Hand<J>>>>,
}

pub struct Hand<J> {
    job: Cell<Option<J>>,
    waker: Cell<Option<Waker>>,
}

impl<J> Crew<J> {
    pub fn new() -> Self {
        Self { idle: RefCell::default() }
    }

    pub fn hand() -> Rc<Hand<J>> {
        Rc::new(Hand { job: Cell::new(None), waker: Cell::new(None) })
    }

    /// Gives the job back if no task is idle.
    pub fn assign(&self, job: J) -> Option<J> {
        let Some(hand) = self.idle.borrow_mut().pop() else { return Some(job) };
        hand.job.set(Some(job));
        hand.waker.take().into_iter().for_each(Waker::wake);
        None
    }

    /// A task's next job, or `None` if it is not needed.
    pub async fn wait(&self, hand: &Rc<Hand<J>>) -> Option<J> {
        if self.idle.borrow().len() >= MOST_IDLE {
            return None;
        }
        self.idle.borrow_mut().push(hand.clone());
        poll_fn(|context| match hand.job.take() {
            None => {
                hand.waker.set(Some(context.waker().clone()));
                Poll::Pending
            }
            job => Poll::Ready(job),
        })
        .await
    }
}
