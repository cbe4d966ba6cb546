//! A soak of any length, under any launcher: `soak TIME [LONGEST_MESSAGE [SEED]]`, as in `soak 10m`.

use std::env;
use std::error::Error;

use nemra_hw_tests::soak::{Soak, Usage};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let time = humantime::parse_duration(&arguments.next().ok_or("usage: soak TIME [LONGEST_MESSAGE [SEED]]")?)?;
    let longest = arguments.next().map_or(Ok(1 << 20), |text| text.parse())?;
    let seed = arguments.next().map_or(Ok(0), |text| text.parse())?;
    let job = nemra::init()?;
    let rounds = Soak { time, longest, seed, victim: None, slack: Usage::default() }.run(&job);
    let routes = (0..job.size()).map(|peer| job.route(peer)).collect::<Result<Vec<_>, _>>()?;
    println!("rank {}: {rounds} rounds intact over {routes:?}; memory and descriptors flat", job.rank());
    Ok(job.shutdown()?)
}
