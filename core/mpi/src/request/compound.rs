//! Requests that are not one operation of nemra's: several, or the library's own work after one, or none.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use nemra::raw;
use nemra_mpi_io::Transfer;

use super::life::{Outcome, ended, received};
use crate::buffered::BufferedSend;
use crate::data::Data;
use crate::error::{Error, Result};
use crate::status::Status;
use crate::threads;

/// The table of requests is borrowed during `watch` and `is_finished`, and during no other method.
pub(crate) trait Operation: Any {
    /// An operation of nemra's that it still waits for.
    fn watch(&self) -> Option<raw::Watch<'static>> {
        None
    }

    fn is_finished(&self) -> bool {
        self.watch().is_none()
    }

    fn wait(&self) {
        std::iter::from_fn(|| self.watch()).for_each(raw::Watch::wait);
    }

    /// It is called once, when it has finished.
    fn outcome(&self) -> Outcome;

    /// It is called in place of `outcome` if the program frees the request when it has finished.
    fn end_unheard(&self) {
        drop(self.outcome());
    }

    fn cancel(&self) -> Result<()> {
        Ok(())
    }
}

fn unfinished(watches: impl IntoIterator<Item = raw::Watch<'static>>) -> Option<raw::Watch<'static>> {
    watches.into_iter().find(|watch| !watch.is_finished())
}

type Finish = Box<dyn FnOnce() -> Result<()>>;

/// Operations, and what is done once they have finished.
pub(crate) struct Then {
    watches: RefCell<Vec<raw::Watch<'static>>>,
    finish: Cell<Option<Finish>>,
}

impl Then {
    /// `finish` owns the operations.
    pub(crate) fn new(watches: Vec<raw::Watch<'static>>, finish: impl FnOnce() -> Result<()> + 'static) -> Self {
        Self { watches: watches.into(), finish: Cell::new(Some(Box::new(finish))) }
    }

    /// Waits for buffered sends, and then calls `reclaim`.
    pub(crate) fn flush(sends: Vec<Rc<BufferedSend>>, reclaim: impl FnOnce() -> Result<()> + 'static) -> Self {
        Self::new(sends.iter().map(|send| send.request.watch()).collect(), move || {
            drop(sends);
            reclaim()
        })
    }
}

impl Operation for Then {
    fn watch(&self) -> Option<raw::Watch<'static>> {
        let mut watches = self.watches.borrow_mut();
        while watches.pop_if(|watch| watch.is_finished()).is_some() {}
        watches.last().copied()
    }

    fn outcome(&self) -> Outcome {
        (Status::EMPTY, self.finish.take().map_or(Ok(()), |finish| finish()))
    }
}

/// A send and a receive. Each is absent if its peer is `MPI_PROC_NULL`.
pub(crate) struct Exchange {
    pub(crate) requests: RefCell<[Option<raw::Request<'static>>; 2]>,
    /// What the send reads, if that is a copy.
    pub(crate) _copy: Option<Data>,
}

impl Operation for Exchange {
    fn watch(&self) -> Option<raw::Watch<'static>> {
        unfinished(self.requests.borrow().iter().flatten().map(raw::Request::watch))
    }

    fn outcome(&self) -> Outcome {
        let [send, receive] = self.requests.take().map(|request| request.map(raw::Request::wait));
        let (status, result) = receive.map_or((Status::FROM_NOBODY, Ok(())), received);
        (status, result.and(send.map_or(Ok(()), |(_, result)| ended(result).1)))
    }

    fn cancel(&self) -> Result<()> {
        let [send, receive] = &*self.requests.borrow();
        // The status is the receive's, so the send goes on if that does.
        if receive.as_ref().map_or(Ok(false), raw::Request::cancel)? {
            send.iter().for_each(raw::Request::cancel_send);
        }
        Ok(())
    }
}

/// A file's transfer, and whose handler gets its error.
pub(crate) struct FileAccess<F>(pub(crate) Transfer, pub(crate) F);

impl<F: Fn(Error) -> Error + 'static> Operation for FileAccess<F> {
    fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    fn wait(&self) {
        drop(threads::outside(|| self.0.wait()));
    }

    fn outcome(&self) -> Outcome {
        match self.0.wait() {
            Ok(bytes) => (Status { bytes, ..Status::EMPTY }, Ok(())),
            Err(cause) => (Status::EMPTY, Err(self.1(cause.into()))),
        }
    }

    /// The file reports a failure that nobody has asked for.
    fn end_unheard(&self) {}
}
