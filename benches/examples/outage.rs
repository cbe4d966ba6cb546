//! How long traffic between two ranks stands still after rank 0 has run a command: `outage BYTES COMMAND`.

use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, len, command] =
        <[String; 3]>::try_from(Vec::from_iter(env::args())).or(Err("usage: outage BYTES COMMAND"))?;
    let job = nemra::init()?;
    let (world, peer, mut data) = (job.world(), 1 - job.rank(), vec![0u8; len.parse()?]);
    if job.rank() == 0 {
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(1));
            assert!(Command::new("sh").args(["-ec", &command]).status().is_ok_and(|status| status.success()));
        });
        let (start, mut longest) = (Instant::now(), Duration::ZERO);
        while start.elapsed() < Duration::from_secs(3) {
            let round = Instant::now();
            world.send(peer, 0, &data)?;
            world.recv(peer, 0, &mut data)?;
            longest = longest.max(round.elapsed());
        }
        world.send::<u8>(peer, 1, &[])?;
        println!("{:.2}", longest.as_secs_f64());
    } else {
        while world.recv(peer, nemra::ANY_TAG, &mut data)?.tag() == 0 {
            world.send(peer, 0, &data)?;
        }
    }
    Ok(job.shutdown()?)
}
