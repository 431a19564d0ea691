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

pub struct TaskPool<J> {
    /// The most recently busy is on top, with its state still in the cache.
    idle: RefCell<Vec<Rc<Waiter<J>>>>,
}

pub struct Waiter<J> {
    job: Cell<Option<J>>,
    waker: Cell<Option<Waker>>,
}

impl<J> TaskPool<J> {
    pub fn new() -> Self {
        Self { idle: RefCell::default() }
    }

    pub fn waiter() -> Rc<Waiter<J>> {
        Rc::new(Waiter { job: Cell::new(None), waker: Cell::new(None) })
    }

    /// Gives the job back if no task is idle.
    pub fn assign(&self, job: J) -> Option<J> {
        let Some(waiter) = self.idle.borrow_mut().pop() else { return Some(job) };
        waiter.job.set(Some(job));
        waiter.waker.take().into_iter().for_each(Waker::wake);
        None
    }

    /// A task's next job, or `None` if it is not needed.
    pub async fn wait(&self, waiter: &Rc<Waiter<J>>) -> Option<J> {
        if self.idle.borrow().len() >= MOST_IDLE {
            return None;
        }
        self.idle.borrow_mut().push(waiter.clone());
        poll_fn(|context| match waiter.job.take() {
            None => {
                waiter.waker.set(Some(context.waker().clone()));
                Poll::Pending
            }
            job => Poll::Ready(job),
        })
        .await
    }
}
