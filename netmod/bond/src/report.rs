//! What a bond tells of its rails, for diagnosis.

use nemra_base::{Rank, Result};

use crate::Bond;
use crate::card::Partner;

/// A count of something that a netmod or one of its rails has done.
#[derive(Clone, Debug)]
pub struct Counter {
    /// The netmod's name.
    pub netmod: &'static str,
    /// The rail's label, unless it is the sum over the netmod's rails.
    pub rail: Option<String>,
    /// What it counts.
    pub name: &'static str,
    /// The count.
    pub value: u64,
}

/// How a rail stands with one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// It is connected.
    Up,
    /// It has not been needed.
    Spare,
    /// It has failed.
    Down,
}

/// A rail that is paired with one of a peer's.
#[derive(Clone, Debug)]
pub struct LinkReport {
    /// The netmod's name.
    pub netmod: &'static str,
    /// The rail's label.
    pub label: String,
    /// How it stands.
    pub state: LinkState,
    /// The bytes a second that it has shown in recent long transfers.
    pub speed: Option<f64>,
}

impl Bond {
    /// The name of the netmod that carries the frames to `peer`, or last did.
    pub fn route(&self, peer: Rank) -> &'static str {
        self.rails[self.peers.get(peer).map_or(0, |peer| peer.route())].name()
    }

    /// The links to a peer that has been connected, the best first.
    pub fn links(&mut self, peer: Rank) -> Result<Vec<LinkReport>> {
        let peer = self.peers.meet(peer);
        peer.learn_partners(&self.rails, &mut self.shared)?;
        let paired = (0..peer.partners.len()).filter(|&rail| matches!(peer.partners[rail], Partner::Rail { .. }));
        let report = |rail: usize| LinkReport {
            netmod: self.rails[rail].name(),
            label: self.rails[rail].label(),
            state: peer.links.state(rail),
            speed: peer.links.up().find(|(other, _)| *other == rail).and_then(|(_, link)| link.pace.speed(0)),
        };
        Ok(paired.map(report).collect())
    }

    /// The counters of each netmod, and then the bond's own of each rail.
    pub fn rail_counters(&self) -> Vec<Counter> {
        let mut all = Vec::<Counter>::new();
        for (netmod, rail) in self.rails.all().iter().map(|rail| (rail.name(), rail)) {
            for (name, value) in rail.counters() {
                match all.iter_mut().find(|sum| (sum.netmod, sum.name) == (netmod, name)) {
                    Some(sum) => sum.value += value,
                    None => all.push(Counter { netmod, rail: None, name, value }),
                }
            }
        }
        for (rail, counters) in self.rails.all().iter().zip(&self.shared.counters) {
            let own = [
                ("rail_bytes_sent", counters.bytes_sent),
                ("rail_bytes_received", counters.bytes_received),
                ("rail_breaks", counters.connections_broken),
                ("rail_failovers", counters.failovers),
                ("rail_ranges_repeated", counters.ranges_repeated),
            ];
            all.extend(own.map(|(name, value)| Counter { netmod: rail.name(), rail: Some(rail.label()), name, value }));
        }
        all
    }
}
