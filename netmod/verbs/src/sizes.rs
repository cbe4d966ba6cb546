//! How large the shared queues are, and how many connections a rank keeps. All is fixed when the netmod opens.

use nemra_base::params::Size;
use nemra_base::{Error, ErrorKind, Result};
use nemra_verbs::DeviceLimits;

use crate::params::Params;
use crate::wire::SLOT;
use crate::{credit, greeter, queue};

/// The receives for each rank of the job, and the bounds of their sum: 2 MiB and 32.5 MiB.
const RECEIVES_PER_RANK: usize = 16;
const USUAL_RECEIVES: (usize, usize) = (252, 4096);
/// One for this rank's own dials, and one for its peers'.
pub(crate) const FEWEST_CONNECTIONS: u32 = 2;
const FEWEST_RECEIVES: u32 = 12;
const FEWEST_SLOTS: usize = 8;
/// What a connection locks at most on mlx5. A test derives it.
const LOCKED_PER_CONNECTION: usize = 48 << 10;

/// What the sizes follow from, beside the parameters.
pub(crate) struct Demand {
    pub(crate) ranks: u32,
    /// They may all share one adapter.
    pub(crate) ranks_on_node: u32,
    pub(crate) locked_memory: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) receives: u32,
    pub(crate) connections: u32,
}

/// The number of slots that a parameter's value holds.
pub(crate) fn slots_in(parameter: &str, memory: Size) -> Result<usize> {
    let least = Size((FEWEST_SLOTS * SLOT).next_multiple_of(1024));
    let too_small = || Error::new(ErrorKind::Config, format!("`{parameter}` must be at least {least}"));
    Some(memory.0 / SLOT).filter(|&slots| slots >= FEWEST_SLOTS).ok_or_else(too_small)
}

impl Sizes {
    /// The receive queue and the connections each take at most a quarter of the locked-memory limit.
    pub(crate) fn plan(params: &Params, device: &str, limits: &DeviceLimits, demand: &Demand) -> Result<Self> {
        if params.verbs_connections.is_some_and(|most| most < FEWEST_CONNECTIONS) {
            let text = format!("`verbs_connections` must be at least {FEWEST_CONNECTIONS}");
            return Err(Error::new(ErrorKind::Config, text));
        }
        let quarter = demand.locked_memory.unwrap_or(usize::MAX) / 4;
        let wanted = match params.verbs_receive_memory {
            Some(memory) => slots_in("verbs_receive_memory", memory)?,
            None => {
                let (least, most) = USUAL_RECEIVES;
                (demand.ranks as usize * RECEIVES_PER_RANK).clamp(least, most).min(quarter / SLOT)
            }
        };
        let deepest = limits.shared_queue_depth.min(limits.completions / 2);
        let receives = wanted.max(FEWEST_RECEIVES as usize).min(deepest as usize) as u32;
        let alone = Self { receives, connections: 0 };

        // An eighth of the queue pairs stays for the kernel and for other jobs. Each rank has one for greetings.
        let by_queue_pairs = ((limits.queue_pairs - limits.queue_pairs / 8) / demand.ranks_on_node).saturating_sub(1);
        let by_completions = limits.completions.saturating_sub(alone.completions()) / queue::DEPTH;
        let lacks = |what: String| Err(Error::new(ErrorKind::Exhausted, format!("{device} has {what}")));
        if by_queue_pairs < FEWEST_CONNECTIONS {
            let (has, ranks, each) = (limits.queue_pairs, demand.ranks_on_node, FEWEST_CONNECTIONS + 1);
            return lacks(format!(
                "{has} queue pairs, too few for {ranks} ranks with {each} each; run fewer on a node"
            ));
        }
        if by_completions < FEWEST_CONNECTIONS || receives < FEWEST_RECEIVES || limits.queue_depth < queue::DEPTH {
            return lacks("queues that are too short; use another device or netmod".to_owned());
        }
        // A quarter of the receives is left for the connections that are busy.
        let by_receives = alone.credits() * 3 / 4 / credit::LEAST_RECEIVES;
        let by_memory = u32::try_from(quarter / LOCKED_PER_CONNECTION).unwrap_or(u32::MAX);
        let most = [by_queue_pairs, by_completions, by_receives, by_memory, demand.ranks];
        let connections = most.into_iter().chain(params.verbs_connections).fold(u32::MAX, u32::min);
        Ok(Self { receives, connections: connections.max(FEWEST_CONNECTIONS) })
    }

    /// How many receives are posted again together.
    pub(crate) fn receive_batch(&self) -> u32 {
        (self.receives / 4).min(16)
    }

    /// The receives that peers may count on: those that wait for their batch are not posted.
    pub(crate) fn credits(&self) -> u32 {
        self.receives - self.receive_batch()
    }

    /// Room for every request that can be posted at once, since a failure completes them all.
    pub(crate) fn completions(&self) -> u32 {
        self.receives + greeter::SHAPE.sends + greeter::SHAPE.receives + self.connections * queue::DEPTH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A ConnectX-5 with the smaller of the kernel's two profiles.
    const MLX5: DeviceLimits = DeviceLimits {
        ports: 1,
        queue_pairs: 1 << 17,
        queue_depth: 32768,
        shared_queue_depth: 32767,
        completions: (1 << 22) - 1,
        region_len: u64::MAX,
        reads_issued: 16,
        reads_served: 16,
        atomics: true,
        on_demand_paging: true,
    };

    fn plan(limits: DeviceLimits, ranks: u32, ranks_on_node: u32, locked_memory: Option<usize>) -> Result<Sizes> {
        Sizes::plan(&Params::default(), "mlx5_0", &limits, &Demand { ranks, ranks_on_node, locked_memory })
    }

    /// By the sizing rules of rdma-core's mlx5 provider.
    #[test]
    fn a_connection_locks_at_most_48_kib_on_mlx5() {
        let (control, address_and_atomic, inline_head, entry, doorbell) = (16, 32, 4, 64, 64);
        let request = control + address_and_atomic + (inline_head + queue::INLINE).next_multiple_of(16);
        let send_queue = (queue::DEPTH as usize * request.next_multiple_of(64)).next_power_of_two();
        // A completion queue is rounded up to a power of two, which at worst doubles it.
        let locked = send_queue + 2 * queue::DEPTH as usize * entry + doorbell;
        assert!(locked <= LOCKED_PER_CONNECTION, "{locked}");
    }

    #[test]
    fn an_all_to_all_of_4096_ranks_fits_an_adapter_that_128_share() {
        let sizes = plan(MLX5, 4096, 128, None).unwrap();
        assert!(128 * (sizes.connections + 1) <= MLX5.queue_pairs && sizes.connections > 512, "{sizes:?}");
    }

    #[test]
    fn every_connection_has_its_receives_and_all_fits_the_limits() {
        for ranks in [1, 2, 17, 300, 1 << 20] {
            for locked in [64 << 10, 8 << 20, 64 << 20, usize::MAX] {
                for completions in [1024, 32767, MLX5.completions] {
                    let sizes = plan(DeviceLimits { completions, ..MLX5 }, ranks, 1, Some(locked)).unwrap();
                    let used = sizes.receives as usize * SLOT + sizes.connections as usize * LOCKED_PER_CONNECTION;
                    assert!(sizes.connections * credit::LEAST_RECEIVES <= sizes.credits(), "{sizes:?}");
                    assert!(sizes.completions() <= completions && (used <= locked / 2 || locked < 1 << 20));
                }
            }
        }
    }

    #[test]
    fn too_few_queue_pairs_are_named() {
        let small = DeviceLimits { queue_pairs: 16, ..MLX5 };
        assert_eq!(plan(small, 100, 4, None).unwrap().connections, 2);
        assert!(plan(small, 100, 6, None).unwrap_err().to_string().contains("16 queue pairs, too few for 6 ranks"));
    }
}
