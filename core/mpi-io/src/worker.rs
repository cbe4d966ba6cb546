//! The thread that carries a file's nonblocking transfers, one after the other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Error, Result};

type Work = Box<dyn FnOnce() -> Result<usize> + Send>;

/// The first failure of a file's transfers that nobody has asked for.
#[derive(Clone, Default)]
pub(crate) struct Unheard(Arc<Mutex<Option<Error>>>);

impl Unheard {
    pub(crate) fn take(&self) -> Result<()> {
        self.0.lock().expect("no holder panics").take().map_or(Ok(()), Err)
    }
}

struct Outcome {
    result: OnceLock<Result<usize>>,
    is_heard: AtomicBool,
    unheard: Unheard,
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if let (Some(Err(error)), false) = (self.result.take(), *self.is_heard.get_mut()) {
            self.unheard.0.lock().expect("no holder panics").get_or_insert(error);
        }
    }
}

/// A transfer that may be under way. If it is dropped, it runs on, and the file's `sync` or `close` gives its failure.
#[derive(Clone)]
pub struct Transfer(Arc<Outcome>);

impl Transfer {
    fn new(result: OnceLock<Result<usize>>, unheard: &Unheard) -> Self {
        Self(Arc::new(Outcome { result, is_heard: false.into(), unheard: unheard.clone() }))
    }

    /// One that has moved so many bytes already.
    pub fn succeeded(bytes: usize) -> Self {
        Self::finished(Ok(bytes), &Unheard::default())
    }

    pub(crate) fn finished(result: Result<usize>, unheard: &Unheard) -> Self {
        Self::new(result.into(), unheard)
    }

    /// Whether `wait` would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.result.get().is_some()
    }

    /// Blocks, and returns how many bytes have moved.
    pub fn wait(&self) -> Result<usize> {
        self.0.is_heard.store(true, Ordering::Relaxed);
        self.0.result.wait().clone()
    }
}

pub(crate) struct Worker {
    queue: Sender<(Work, Transfer)>,
    thread: JoinHandle<()>,
}

impl Worker {
    pub(crate) fn start() -> Result<Self> {
        let (queue, queued) = mpsc::channel::<(Work, Transfer)>();
        let serve = move || queued.into_iter().for_each(|(work, Transfer(it))| _ = it.result.get_or_init(work));
        // It inherits this mask, so that the program's signals go to the program's threads.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).expect("the mask is valid");
        let thread = thread::Builder::new().name("nemra-file".to_owned()).spawn(serve);
        mask.thread_set_mask().expect("the mask is valid");
        Ok(Self { queue, thread: thread.map_err(|cause| Error::system("start a thread", cause))? })
    }

    pub(crate) fn submit(&self, unheard: &Unheard, work: impl FnOnce() -> Result<usize> + Send + 'static) -> Transfer {
        let transfer = Transfer::new(OnceLock::new(), unheard);
        self.queue.send((Box::new(work), transfer.clone())).expect("the thread ends only with its queue");
        transfer
    }

    /// Waits for all its transfers.
    pub(crate) fn finish(self) {
        drop(self.queue);
        self.thread.join().expect("a transfer does not panic");
    }
}
