//! Forwards the ranks' output, and the launcher's own lines, on a thread of its own.
//!
//! Whole lines go out at once. An unfinished one, such as a prompt, goes out after a pause, and then has the
//! destination to itself for a while so that it can be finished.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::say;

/// How long an unfinished line is held for its end.
const HOLD: Duration = Duration::from_millis(50);
/// How long other lines wait for one that is partly out, before it is broken off.
const WAIT_FOR_LINE_END: Duration = Duration::from_secs(1);
/// How long processes that the ranks left behind, such as a `tee`, may go on writing.
const LINGER: Duration = Duration::from_secs(1);
/// The most that is held for one pipe. Past it, the rank's writes block.
const MAX_HELD: usize = 1 << 20;
/// C's stdio cuts its output into blocks of this size, in mid-line. Such a cut is no prompt.
const STDIO_BLOCK: usize = 4096;
/// The thread keeps its buffers on the heap, and the default of 2 MiB would count against `ulimit -v`.
pub(super) const STACK_BYTES: usize = 256 << 10;

/// What the forwarder tells the supervisor.
pub(super) enum News {
    PipeClosed,
    WriteFailed,
    Done,
}

/// The supervisor's link to the forwarder. It is readable when there is news.
pub(super) struct Console(UnixStream);

impl Console {
    /// Prints a line on standard error, after what the ranks have written so far.
    pub(super) fn say(&self, message: &str) {
        let _ = (&self.0).write_all(format!("nemra: {message}\n").as_bytes());
    }

    /// Says that all ranks have ended.
    pub(super) fn finish(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }

    pub(super) fn news(&self) -> News {
        let mut byte = [0];
        match (&self.0).read(&mut byte) {
            Ok(1) if byte[0] == News::PipeClosed as u8 => News::PipeClosed,
            Ok(1) => News::WriteFailed,
            _ => News::Done,
        }
    }
}

impl AsFd for Console {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The time until `deadline`, rounded up so that a wait does not end early.
pub(super) fn timeout_until(deadline: Instant) -> PollTimeout {
    let left = deadline.saturating_duration_since(Instant::now());
    left.as_micros().div_ceil(1000).try_into().unwrap_or(PollTimeout::MAX)
}

/// One of a rank's pipes, or the console.
struct Source {
    /// None after its end.
    pipe: Option<File>,
    sink: usize,
    label: String,
    held: Vec<u8>,
    held_since: Instant,
    /// Whether the last read ended with a block of stdio's.
    is_cut: bool,
}

impl Source {
    fn new(pipe: impl Into<OwnedFd>, sink: usize, label: String) -> io::Result<Self> {
        let pipe = File::from(pipe.into());
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { pipe: Some(pipe), sink, label, held: Vec::new(), held_since: Instant::now(), is_cut: false })
    }

    fn is_full(&self) -> bool {
        self.held.len() >= MAX_HELD
    }

    /// Takes what is in the pipe.
    fn fill(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        let before = self.held.len();
        if before == 0 {
            self.held_since = Instant::now();
        }
        let outcome = pipe.take(MAX_HELD as u64).read_to_end(&mut self.held);
        if self.held.len() > before {
            self.is_cut = (self.held.len() - before).is_multiple_of(STDIO_BLOCK);
        }
        if outcome.map_or_else(|cause| cause.kind() != io::ErrorKind::WouldBlock, |len| len < MAX_HELD) {
            self.pipe = None;
        }
    }
}

/// Standard output or error.
struct Sink {
    /// None once a write has failed.
    file: Option<File>,
    /// The source whose line is partly out.
    owner: Option<usize>,
}

pub(super) struct Forwarder {
    label: bool,
    keeps_streams_apart: bool,
    /// Standard output first, standard error last. If both are the same file there is one, and each rank gets one
    /// pipe, which keeps the order of its writes.
    sinks: Vec<Sink>,
    sources: Vec<Source>,
    supervisor: UnixStream,
}

impl Forwarder {
    pub(super) fn new(label: bool, keeps_streams_apart: bool) -> io::Result<(Self, Console)> {
        let mut files = vec![File::from(io::stdout().as_fd().try_clone_to_owned()?)];
        files.push(io::stderr().as_fd().try_clone_to_owned()?.into());
        files.dedup_by_key(|file| file.metadata().ok().map(|file| (file.dev(), file.ino())));
        let sinks = files.into_iter().map(|file| Sink { file: Some(file), owner: None }).collect();
        let (supervisor, console) = UnixStream::pair()?;
        console.set_nonblocking(true)?;
        Ok((Self { label, keeps_streams_apart, sinks, sources: Vec::new(), supervisor }, Console(console)))
    }

    /// Gives the standard output and error for `rank`.
    pub(super) fn attach(&mut self, rank: u32) -> io::Result<[OwnedFd; 2]> {
        let (last, is_one_pipe) = (self.sinks.len() - 1, self.sinks.len() == 1 && !self.keeps_streams_apart);
        let mut pipe_to = |sink| {
            let (reader, writer) = io::pipe()?;
            let label = if self.label { format!("[{rank}] ") } else { String::new() };
            self.sources.push(Source::new(reader, sink, label)?);
            io::Result::Ok(OwnedFd::from(writer))
        };
        let out = pipe_to(0)?;
        let err = if is_one_pipe { out.try_clone()? } else { pipe_to(last)? };
        Ok([out, err])
    }

    pub(super) fn start(mut self) -> io::Result<()> {
        self.sources.push(Source::new(self.supervisor.try_clone()?, self.sinks.len() - 1, String::new())?);
        // A thread that gets its stack and then no more memory aborts or hangs in Rust's runtime. So try for both first.
        memmap2::MmapMut::map_anon(2 * STACK_BYTES)?;
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || self.run()).map(drop)
    }

    fn run(mut self) {
        let console = self.sources.len() - 1;
        let (mut wake, mut last_call) = (None, None);
        while self.sources.iter().any(|source| source.pipe.is_some() || !source.held.is_empty()) {
            let is_last = last_call.is_some_and(|last_call| last_call <= Instant::now());
            let mut ready = self.wait(wake.into_iter().chain(last_call).min());
            // A rank's last words come before the line that reports its end.
            if ready.contains(&console) || is_last {
                ready = (0..=console).collect();
            }
            ready.into_iter().for_each(|source| self.sources[source].fill());
            if is_last {
                self.sources.iter_mut().for_each(|source| source.pipe = None);
            } else if self.sources[console].pipe.is_none() {
                last_call.get_or_insert_with(|| Instant::now() + LINGER);
            }
            // Owners go first: a line that ends now lets all the others through.
            let owners: Vec<_> = self.sinks.iter().filter_map(|sink| sink.owner).collect();
            wake = owners.into_iter().chain(0..=console).filter_map(|source| self.forward(source)).min();
        }
    }

    /// The sources that can be read.
    fn wait(&self, until: Option<Instant>) -> Vec<usize> {
        let open = self.sources.iter().enumerate().filter(|(_, source)| !source.is_full());
        let (indices, mut fds): (Vec<_>, Vec<_>) = open
            .filter_map(|(index, source)| Some((index, PollFd::new(source.pipe.as_ref()?.as_fd(), PollFlags::POLLIN))))
            .unzip();
        // After an interruption, none is ready.
        let _ = poll(&mut fds, until.map_or(PollTimeout::NONE, timeout_until));
        indices.into_iter().zip(fds).filter(|(_, fd)| fd.any() == Some(true)).map(|(index, _)| index).collect()
    }

    /// Writes what is due from a source, and says when the rest will be.
    fn forward(&mut self, index: usize) -> Option<Instant> {
        let now = Instant::now();
        let source = Some(&self.sources[index]).filter(|source| !source.held.is_empty())?;
        let owner = self.sinks[source.sink].owner;
        let rival_is_open = owner.is_some_and(|owner| owner != index && self.sources[owner].pipe.is_some());
        if rival_is_open && now < source.held_since + WAIT_FOR_LINE_END {
            return Some(source.held_since + WAIT_FOR_LINE_END);
        }
        let rest_is_due =
            owner == Some(index) || source.is_full() || (!source.is_cut && source.held_since + HOLD <= now);
        let len = match source.held.iter().rposition(|byte| *byte == b'\n') {
            _ if source.pipe.is_none() => source.held.len(),
            Some(newline) => newline + 1,
            None if rest_is_due => source.held.len(),
            None => 0,
        };
        if len > 0 {
            self.emit(index, len);
        }
        let source = &self.sources[index];
        (source.is_full() || (!source.held.is_empty() && !source.is_cut)).then_some(source.held_since + HOLD)
    }

    fn emit(&mut self, index: usize, len: usize) {
        let source = &mut self.sources[index];
        let sink = &mut self.sinks[source.sink];
        let mut bytes = Vec::with_capacity(len);
        if sink.owner.take_if(|owner| *owner != index).is_some() {
            bytes.push(b'\n');
        }
        for line in source.held[..len].split_inclusive(|byte| *byte == b'\n') {
            if sink.owner.is_none() {
                bytes.extend(source.label.as_bytes());
            }
            bytes.extend(line);
            sink.owner = (!line.ends_with(b"\n")).then_some(index);
        }
        source.held.drain(..len);
        if let Some(Err(cause)) = sink.file.as_ref().map(|file| write_all(file, &bytes)) {
            sink.file = None;
            let is_closed = cause.kind() == io::ErrorKind::BrokenPipe;
            if !is_closed {
                say(&format!("cannot write the job's output: {cause}"));
            }
            let _ = self.supervisor.write_all(&[if is_closed { News::PipeClosed } else { News::WriteFailed } as u8]);
        }
        source.held_since = Instant::now();
    }
}

/// Waits for room even if another program has left the file nonblocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(len) => bytes = &bytes[len..],
            Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}
