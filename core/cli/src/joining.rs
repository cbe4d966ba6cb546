//! The options with which `bench` and `info` join a job, and what their ranks tell each other.

use clap::Args;
use nemra::{Builder, Group};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{CommandError, Result};

const GATHER: u32 = 100;

#[derive(Args)]
pub(crate) struct JoinArgs {
    /// Set a parameter; `nemra info --params` lists them
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,

    /// This process's rank
    #[arg(long, value_name = "N", help_heading = "Without a launcher")]
    rank: Option<String>,

    /// The number of ranks
    #[arg(long, value_name = "N", help_heading = "Without a launcher")]
    size: Option<String>,

    /// Where rank 0 listens and the others meet it
    #[arg(long, value_name = "HOST:PORT", help_heading = "Without a launcher")]
    meet: Option<String>,

    /// A file with the secret that the ranks share, unless NEMRA_KEY holds it
    #[arg(long, value_name = "FILE", help_heading = "Without a launcher")]
    key_file: Option<String>,
}

impl JoinArgs {
    pub(crate) fn settings(self) -> Vec<(String, String)> {
        let flags = [("rank", self.rank), ("size", self.size), ("meet", self.meet), ("key_file", self.key_file)];
        self.set.into_iter().chain(flags.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))).collect()
    }
}

pub(crate) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

pub(crate) fn builder(settings: &[(String, String)]) -> Builder {
    settings.iter().fold(Builder::new(), |builder, (name, value)| builder.set(name, value))
}

/// Gives rank 0 every rank's value, and the others none.
pub(crate) fn gather<T: Serialize + DeserializeOwned>(world: &Group<'_>, mine: T) -> Result<Vec<T>> {
    if world.rank() != 0 {
        return send(world, 0, &mine).map(|()| Vec::new());
    }
    [Ok(mine)].into_iter().chain((1..world.size()).map(|rank| receive(world, rank))).collect()
}

/// Gives every rank rank 0's value.
pub(crate) fn share<T: Serialize + DeserializeOwned>(world: &Group<'_>, mine: T) -> Result<T> {
    if world.rank() != 0 {
        return receive(world, 0);
    }
    (1..world.size()).try_for_each(|rank| send(world, rank, &mine)).map(|()| mine)
}

fn send(world: &Group<'_>, to: usize, value: &impl Serialize) -> Result<()> {
    Ok(world.send(to, GATHER, &serde_json::to_vec(value).expect("plain data serialises"))?)
}

fn receive<T: DeserializeOwned>(world: &Group<'_>, from: usize) -> Result<T> {
    serde_json::from_slice(&world.recv_vec::<u8>(from, GATHER)?.0)
        .map_err(|_| CommandError::Usage(format!("rank {from} runs another command; give all ranks the same")))
}
