//! Programs that must not compile, each for the reason that its error code names.
//!
//! A buffer cannot be used while its request owns it:
//! ```compile_fail,E0382
//! let job = nemra::init().unwrap();
//! let buffer = vec![0u8; 8];
//! let receive = job.world().irecv(0, 0, buffer);
//! println!("{buffer:?}");
//! ```
//! A request cannot borrow, since forgetting it would end the borrow:
//! ```compile_fail,E0597
//! let job = nemra::init().unwrap();
//! let data = [0u8; 8];
//! std::mem::forget(job.world().isend(0, 0, &data[..]));
//! ```
//! Shared memory cannot be received into:
//! ```compile_fail,E0277
//! let job = nemra::init().unwrap();
//! job.world().irecv(0, 0, std::rc::Rc::<[u8]>::from([0]));
//! ```
//! Nor can a type with invalid bit patterns, unless the call can check it:
//! ```compile_fail,E0277
//! nemra::init().unwrap().world().irecv(0, 0, vec![false]);
//! ```
//! A scope cannot be lent what dies inside it:
//! ```compile_fail,E0597
//! let job = nemra::init().unwrap();
//! job.scope(|scope| {
//!     let data = vec![0u8; 8];
//!     scope.isend(&job.world(), 0, 0, &data)
//! });
//! ```
//! What it is lent stays borrowed after the handle is gone:
//! ```compile_fail,E0503
//! let (job, mut data) = (nemra::init().unwrap(), [0u8; 8]);
//! job.scope(|scope| -> nemra::Result<u8> {
//!     scope.irecv(&job.world(), 0, 0, &mut data)?;
//!     Ok(data[0])
//! });
//! ```
//! A persistent request cannot start while its buffer is open:
//! ```compile_fail,E0502
//! let job = nemra::init().unwrap();
//! let mut receive = job.world().recv_init(0, 0, vec![0u8]).unwrap();
//! let open = receive.buffer().unwrap();
//! receive.start();
//! println!("{open:?}");
//! ```
//! A request cannot outlive its job:
//! ```compile_fail,E0505
//! let job = nemra::init().unwrap();
//! let receive = job.world().irecv(0, 0, vec![0u8]);
//! job.shutdown();
//! ```
//! A job cannot cross threads:
//! ```compile_fail,E0277
//! let job = nemra::init().unwrap();
//! std::thread::spawn(move || job.progress());
//! ```
//! A handler cannot keep its payload:
//! ```compile_fail,E0521
//! let mut kept: Vec<&[u8]> = Vec::new();
//! nemra::init().unwrap().add_handler(0, move |message| kept.push(message.payload()));
//! ```
//! Nor can it borrow:
//! ```compile_fail,E0373
//! let (job, mut count) = (nemra::init().unwrap(), 0);
//! job.add_handler(0, |_| count += 1);
//! ```
//! A program cannot add a buffer, whose elements might move:
//! ```compile_fail,E0277
//! struct Inline([u8; 8]);
//! impl std::ops::Deref for Inline {
//!     type Target = [u8];
//!     fn deref(&self) -> &[u8] { &self.0 }
//! }
//! impl nemra::Buffer for Inline { type Item = u8; }
//! ```
//! Nor a reduction:
//! ```compile_fail,E0277
//! struct Mine;
//! impl nemra::Reduction<u8> for Mine {}
//! ```
//! A scope cannot leave its closure:
//! ```compile_fail,E0521
//! let (job, mut kept) = (nemra::init().unwrap(), None);
//! job.scope(|scope| nemra::Result::<()>::Ok(kept = Some(scope)));
//! ```
//! Nor can its receives:
//! ```compile_fail,E0521
//! let (job, mut data, mut kept) = (nemra::init().unwrap(), [0u8; 8], None);
//! job.scope(|scope| scope.irecv(&job.world(), 0, 0, &mut data).map(|receive| kept = Some(receive)));
//! ```
//! What a scope sends cannot be changed inside it:
//! ```compile_fail,E0506
//! let (job, mut data) = (nemra::init().unwrap(), [0u8; 8]);
//! job.scope(|scope| -> nemra::Result<()> {
//!     scope.isend(&job.world(), 0, 0, &data)?;
//!     Ok(data[0] = 1)
//! });
//! ```
//! A collective's input cannot be its output:
//! ```compile_fail,E0502
//! let mut data = [0u8; 8];
//! nemra::init().unwrap().world().allreduce((&data, &mut data), nemra::Sum);
//! ```
//! A segment cannot outlive its job:
//! ```compile_fail,E0505
//! let job = nemra::init().unwrap();
//! let segment = job.world().segment(8).unwrap();
//! job.shutdown();
//! ```
//! Nor be used once it is freed:
//! ```compile_fail,E0382
//! let job = nemra::init().unwrap();
//! let segment = job.world().segment(8).unwrap();
//! segment.free();
//! segment.put(0, 0, &[1u8]);
//! ```
//! A group, a request, a segment and registered memory cannot cross threads:
//! ```compile_fail,E0277
//! let job = nemra::init().unwrap();
//! let group = job.world();
//! std::thread::scope(|threads| drop(threads.spawn(move || drop(group))));
//! ```
//! ```compile_fail,E0277
//! let job = nemra::init().unwrap();
//! let request = job.world().isend(0, 0, vec![0u8]).unwrap();
//! std::thread::scope(|threads| drop(threads.spawn(move || drop(request))));
//! ```
//! ```compile_fail,E0277
//! let job = nemra::init().unwrap();
//! let segment = job.world().segment(8).unwrap();
//! std::thread::scope(|threads| drop(threads.spawn(move || drop(segment))));
//! ```
//! ```compile_fail,E0277
//! let job = nemra::init().unwrap();
//! let memory = job.alloc::<u8>(8).unwrap();
//! std::thread::scope(|threads| drop(threads.spawn(move || drop(memory))));
//! ```
//! A shared job takes no buffer, handler, condition or reduction that is tied to a thread:
//! ```compile_fail,E0277
//! nemra::shared::init().unwrap().world().isend(0, 0, std::rc::Rc::<[u8]>::from([0]));
//! ```
//! ```compile_fail,E0277
//! let memory = nemra::init().unwrap().alloc::<u8>(8).unwrap();
//! nemra::shared::init().unwrap().world().recv_init(0, 0, memory);
//! ```
//! ```compile_fail,E0277
//! let input = std::rc::Rc::<[u8]>::from([0]);
//! nemra::shared::init().unwrap().world().iallgather((input, vec![0u8]));
//! ```
//! ```compile_fail,E0277
//! let count = std::rc::Rc::new(0);
//! nemra::shared::init().unwrap().add_handler(0, move |_| drop(count.clone()));
//! ```
//! ```compile_fail,E0277
//! let count = std::rc::Rc::new(0);
//! nemra::shared::init().unwrap().on_failure(move |_| drop(count.clone()));
//! ```
//! ```compile_fail,E0277
//! let flag = std::cell::Cell::new(true);
//! nemra::shared::init().unwrap().wait_until(None, || flag.get());
//! ```
//! ```compile_fail,E0277
//! let first = nemra::Custom::new(|left: u8, _| left);
//! nemra::shared::init().unwrap().world().allreduce(&mut [0u8], &first);
//! ```
//! ```compile_fail,E0277
//! let calls = std::cell::Cell::new(0);
//! nemra::shared::Custom::new(move |left: u8, _| left + calls.get());
//! ```
//! Its futures cannot borrow, since forgetting one would end the borrow:
//! ```compile_fail,E0597
//! let (job, data) = (nemra::shared::init().unwrap(), [0u8; 8]);
//! std::mem::forget(job.world().isend(0, 0, &data[..]));
//! ```
//! A persistent request's buffer stays closed while it is awaited:
//! ```compile_fail,E0502
//! let mut receive = nemra::shared::init().unwrap().world().recv_init(0, 0, vec![0u8]).unwrap();
//! let waiting = receive.iwait();
//! receive.buffer();
//! drop(waiting);
//! ```
//! A turn stays with its thread:
//! ```compile_fail,E0277
//! fn leave_elsewhere(turn: nemra::raw::Turn<'static>) {
//!     std::thread::spawn(move || drop(turn));
//! }
//! ```
//! `bool`s have no sum:
//! ```compile_fail,E0277
//! nemra::init().unwrap().world().allreduce(&mut true, nemra::Sum);
//! ```
