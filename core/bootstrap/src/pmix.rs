//! PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` offer. The library is loaded at run time.
//!
//! The layouts and numbers below are those of `pmix_common.h`, which the PMIx standard keeps stable.

use std::ffi::{CStr, CString, c_char, c_int};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::parent_id;
use std::{env, fs, io, mem, ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use nemra_base::{Error, Rank, Result};

use crate::choose::RUN_ALONE;
use crate::{Membership, Store, failure};

const LIBRARY: &str = "libpmix.so.2";

const SUCCESS: c_int = 0;
const NOT_FOUND: c_int = -46;
const GLOBAL_SCOPE: u8 = 3;
const ALL_RANKS: u32 = u32::MAX - 1;
const BOOL: u16 = 1;
const INT: u16 = 6;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

/// How long another node's server may take to hand over a value.
const REMOTE_SECONDS: u32 = 60;

/// Begins every value, since PMIx versions differ in what they make of an empty one.
const LEAD: u8 = 0;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    largest: [u64; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *const u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    fn switch(name: &str) -> Self {
        Self::new(name, Value { kind: BOOL, data: Data { flag: true } })
    }

    fn new(name: &str, value: Value) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value }
    }
}

struct Api {
    init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    fn load(path: &str) -> Result<Self, libloading::Error> {
        // SAFETY: the library's initialisers ask nothing of their caller, each field has the type that `pmix.h`
        // declares, and the library is never unloaded.
        unsafe {
            // Global, because the library's own plug-ins take their symbols from it.
            let library = mem::ManuallyDrop::new(Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, action: &str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(failure(format!("the launcher's PMIx failed to {action}: {cause}")))
    }
}

/// What `PMIx_Get` gave.
enum Found {
    Number(u32),
    Bytes(Vec<u8>),
    Nothing,
}

struct Client {
    api: Api,
    me: Proc,
}

pub(crate) fn join() -> Result<Membership> {
    let api = Api::load(LIBRARY).or_else(|cause| launchers_library().map_or(Err(cause), |path| Api::load(&path)));
    let api = api.map_err(|cause| {
        failure(format!(
            "the launcher offers PMIx, but its library does not load ({cause}); add the folder of the launcher's \
             {LIBRARY} to LD_LIBRARY_PATH, or under Slurm use `srun --mpi=pmi2`"
        ))
    })?;
    claim_rank()?;
    let mut me = Proc { namespace: [0; 256], rank: 0 };
    // SAFETY: `me` is writable, and the list of options is empty.
    let status = unsafe { (api.init)(&mut me, ptr::null(), 0) };
    api.check("start", status).map_err(|error| failure(format!("{error}; {RUN_ALONE}")))?;
    let client = Client { api, me };
    match client.fetch(ALL_RANKS, c"pmix.job.size", &[])? {
        Found::Number(size) if me.rank < size => Ok(Membership { rank: Rank(me.rank), size, store: Box::new(client) }),
        _ => Err(failure("the launcher's PMIx gave no valid job size")),
    }
}

/// The copy that the parent process uses. A launcher outside the system's folders does not say where that is.
fn launchers_library() -> Option<String> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", parent_id())).ok()?;
    let line = maps.lines().find(|line| line.contains(&format!("/{LIBRARY}")))?;
    Some(line[line.find('/')?..].to_owned())
}

/// Keeps a rank's child processes, which inherit its variables, from joining the job under the same rank.
///
/// The claim is a socket name made of those variables. It lasts as long as the process, and nothing is read from it.
fn claim_rank() -> Result<()> {
    let mut hasher = DefaultHasher::new();
    for variable in ["PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_URI2", "PMIX_SERVER_URI4", "PMIX_SERVER_TMPDIR"] {
        env::var_os(variable).hash(&mut hasher);
    }
    let name = SocketAddr::from_abstract_name(format!("nemra-pmix-{:x}", hasher.finish()));
    name.and_then(|name| UnixDatagram::bind_addr(&name)).map(mem::forget).map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => {
            failure(format!("this process, or the rank that started it, has joined the job before; {RUN_ALONE}"))
        }
        _ => Error::system("claim this rank", cause),
    })
}

fn key(name: &str) -> CString {
    CString::new(format!("nemra.{name}")).expect("names are checked")
}

impl Client {
    fn is_on_this_node(&self, rank: u32) -> bool {
        let nodes =
            [self.me.rank, rank].map(|rank| self.fetch(rank, c"pmix.nodeid", &[Info::switch("pmix.immediate")]));
        matches!(nodes, [Ok(Found::Number(own)), Ok(Found::Number(other))] if own == other)
    }

    fn fetch(&self, rank: u32, key: &CStr, options: &[Info]) -> Result<Found> {
        let (owner, mut value) = (Proc { rank, ..self.me }, ptr::null_mut());
        let first = if options.is_empty() { ptr::null() } else { options.as_ptr() };
        // SAFETY: all pointers are valid for the call, and `first` for as many options as stated.
        let status = unsafe { (self.api.get)(&owner, key.as_ptr(), first, options.len(), &mut value) };
        if status != NOT_FOUND {
            self.api.check("look up a value", status)?;
        }
        if status == NOT_FOUND || value.is_null() {
            return Ok(Found::Nothing);
        }
        // SAFETY: the call succeeded, so `value` is initialised and `kind` names the union's field. The value and its
        // bytes come from `malloc`, and are the caller's to free.
        unsafe {
            let found = match (*value).kind {
                UINT32 => Found::Number((*value).data.number),
                BYTE_OBJECT if !(*value).data.bytes.start.is_null() => {
                    let Bytes { start, len } = (*value).data.bytes;
                    let bytes = slice::from_raw_parts(start, len).to_vec();
                    libc::free(start.cast_mut().cast());
                    Found::Bytes(bytes)
                }
                _ => Found::Nothing,
            };
            libc::free(value.cast());
            Ok(found)
        }
    }
}

impl Store for Client {
    fn name(&self) -> &'static str {
        "pmix"
    }

    fn put(&mut self, name: &str, value: &[u8]) -> Result<()> {
        let bytes = [&[LEAD], value].concat();
        let value =
            Value { kind: BYTE_OBJECT, data: Data { bytes: Bytes { start: bytes.as_ptr(), len: bytes.len() } } };
        // SAFETY: the key and the bytes outlive the call, which copies them.
        self.api.check("publish a value", unsafe { (self.api.put)(GLOBAL_SCOPE, key(name).as_ptr(), &value) })
    }

    fn program(&mut self) -> Option<u32> {
        match self.fetch(self.me.rank, c"pmix.appnum", &[Info::switch("pmix.immediate")]) {
            Ok(Found::Number(number)) => Some(number),
            _ => None,
        }
    }

    fn barrier(&mut self) -> Result<()> {
        // SAFETY: the library is initialised.
        self.api.check("commit the published values", unsafe { (self.api.commit)() })?;
        // Every node's server gets all values now, so that a look-up never depends on another node being alive.
        let (everyone, collect) = (Proc { rank: ALL_RANKS, ..self.me }, Info::switch("pmix.collect"));
        // SAFETY: each pointer is to one live element.
        self.api.check("complete a barrier", unsafe { (self.api.fence)(&everyone, 1, &collect, 1) })
    }

    fn get(&mut self, rank: Rank, name: &str) -> Result<Option<Vec<u8>>> {
        // Without the option, the server waits for a missing value to be published.
        let mut found = self.fetch(rank.0, &key(name), &[Info::switch("pmix.immediate")])?;
        // Despite the barrier, PRRTE finds another node's values only if it may ask for them.
        if matches!(found, Found::Nothing) && !self.is_on_this_node(rank.0) {
            let timeout = Info::new("pmix.timeout", Value { kind: INT, data: Data { number: REMOTE_SECONDS } });
            found = self.fetch(rank.0, &key(name), &[timeout])?;
        }
        Ok(match found {
            Found::Bytes(bytes) => bytes.strip_prefix(&[LEAD]).map(<[u8]>::to_vec),
            Found::Number(_) | Found::Nothing => None,
        })
    }

    fn finish(&mut self) -> Result<()> {
        // SAFETY: the list of options is empty.
        self.api.check("shut down", unsafe { (self.api.finalize)(ptr::null(), 0) })
    }

    fn abort(&mut self, code: i32, message: &str) {
        let message = CString::new(message).unwrap_or_default();
        // SAFETY: the message outlives the call. An empty list of processes means the whole job.
        unsafe { (self.api.abort)(code, message.as_ptr(), ptr::null(), 0) };
    }
}
