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
//! Nor can a type with invalid bit patterns:
//! ```compile_fail,E0277
//! nemra::init().unwrap().world().recv(0, 0, &mut [false]);
//! ```
//! A scope cannot be lent what dies inside it:
//! ```compile_fail,E0597
//! let job = nemra::init().unwrap();
//! job.scope(|scope| {
//!     let data = vec![0u8; 8];
//!     scope.send(&job.world(), 0, 0, &data)
//! });
//! ```
//! What it is lent stays borrowed after the handle is gone:
//! ```compile_fail,E0503
//! let (job, mut data) = (nemra::init().unwrap(), [0u8; 8]);
//! job.scope(|scope| -> nemra::Result<u8> {
//!     scope.recv(&job.world(), 0, 0, &mut data)?;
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
//! nemra::init().unwrap().register(0, move |message| kept.push(message.payload()));
//! ```
