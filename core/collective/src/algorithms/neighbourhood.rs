//! Exchanges along the edges of a graph. All messages are under way at once.

use nemra_base::Result;

use super::Buffers;
use crate::collective::Kind;
use crate::neighbours::Neighbours;
use crate::schedule::Builder;
use crate::team::Team;

pub(super) fn build(plan: &mut Builder<'_>, team: &Team, neighbours: &Neighbours, buffers: Buffers<'_>) -> Result<()> {
    let (sources, destinations, check) = (neighbours.sources(), neighbours.destinations(), buffers.check);
    let outsider = sources.iter().chain(destinations).flatten().find(|&&rank| rank >= team.members.len());
    check.require(outsider.is_none(), || format!("has a neighbour outside its group of {}", team.members.len()))?;
    let outputs = buffers.outputs(sources.len())?;
    let inputs = match check.0.kind {
        Kind::NeighbourAllgather => vec![buffers.input; destinations.len()],
        _ => buffers.inputs(destinations.len())?,
    };
    let edges = || destinations.iter().zip(&inputs).filter_map(|(to, &block)| Some(((*to)?, block)));
    edges().filter(|&(to, _)| to != team.me).for_each(|(to, block)| plan.send(to, block));

    let sent = Vec::from_iter(edges().filter(|&(to, _)| to == team.me));
    let received = Vec::from_iter(neighbours.arrivals().filter(|&(_, from)| from == team.me));
    check
        .require(sent.len() == received.len(), || "has an edge from this rank to itself in only one list".to_owned())?;
    for ((_, from), (block, _)) in sent.into_iter().zip(received) {
        check.own(from.len, outputs[block].len)?;
        plan.copy(from, outputs[block]);
    }
    neighbours
        .arrivals()
        .filter(|&(_, from)| from != team.me)
        .for_each(|(block, from)| plan.receive(from, outputs[block]));
    Ok(())
}
