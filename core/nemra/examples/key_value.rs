//! A key-value service on active messages: `nemra run -n 4 target/release/examples/key_value`.
//!
//! Each key belongs to one rank, whose handlers serve it whenever that rank is inside nemra, shutdown included.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use nemra::Job;

/// The payload is an 8-byte key and then the value.
const STORE: u8 = 0;
/// The payload is a key. The reply is `FOUND` with the value, or `MISSING`.
const LOAD: u8 = 1;
const FOUND: u8 = 2;
const MISSING: u8 = 3;

type Value = Option<Vec<u8>>;

struct Service<'job> {
    job: &'job Job,
    answer: Rc<RefCell<Option<Value>>>,
}

impl<'job> Service<'job> {
    fn start(job: &'job Job) -> nemra::Result<Self> {
        let table = Rc::new(RefCell::new(HashMap::<Vec<u8>, Vec<u8>>::new()));
        let stored = table.clone();
        job.add_handler(STORE, move |message| {
            let (key, value) = message.payload().split_at(8);
            stored.borrow_mut().insert(key.to_vec(), value.to_vec());
        })?;
        job.add_handler(LOAD, move |message| {
            // A reply fails only if the asker has died, and then nobody needs it.
            let _ = match table.borrow().get(message.payload()) {
                Some(value) => message.reply(FOUND, value),
                None => message.reply::<u8>(MISSING, &[]),
            };
        })?;

        let answer = Rc::new(RefCell::new(None));
        let (found, missing) = (answer.clone(), answer.clone());
        job.add_handler(FOUND, move |message| *found.borrow_mut() = Some(Some(message.payload().to_vec())))?;
        job.add_handler(MISSING, move |_| *missing.borrow_mut() = Some(None))?;
        Ok(Self { job, answer })
    }

    fn owner(&self, key: u64) -> usize {
        key as usize % self.job.size()
    }

    fn store(&self, key: u64, value: &[u8]) -> nemra::Result<()> {
        self.job.send_active(self.owner(key), STORE, &[&key.to_ne_bytes(), value].concat())
    }

    /// Sees this rank's earlier stores, since handlers run in the order of sending.
    fn load(&self, key: u64) -> nemra::Result<Value> {
        self.job.send_active(self.owner(key), LOAD, &[key])?;
        self.job.wait_until(None, || self.answer.borrow().is_some())?;
        Ok(self.answer.take().flatten())
    }
}

fn main() -> nemra::Result<()> {
    let job = nemra::init()?;
    let service = Service::start(&job)?;
    let keys = (0..100).map(|index| job.rank() as u64 * 1000 + index);
    for key in keys.clone() {
        service.store(key, format!("value {key}").as_bytes())?;
    }
    for key in keys {
        assert_eq!(service.load(key)?, Some(format!("value {key}").into_bytes()));
    }
    assert_eq!(service.load(u64::MAX)?, None);
    println!("rank {} stored and loaded 100 keys", job.rank());
    Ok(())
}
