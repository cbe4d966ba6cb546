//! All that a transport's events may change, and the events that concern several protocols at once.
//!
//! It holds no transport, since one is borrowed while it reports. What needs one is deferred.

use nemra_base::{Error, Rank};

use crate::active::Handlers;
use crate::agreement::Agreements;
use crate::assembly::Assemblies;
use crate::deferred::Deferred;
use crate::failure::{Death, Failures};
use crate::matching::Context;
use crate::params::Params;
use crate::partitions::Partitions;
use crate::paths::{LostPath, Paths};
use crate::peers::Life;
use crate::query::Queries;
use crate::receive::Receives;
use crate::remote::RemoteMemory;
use crate::rendezvous;
use crate::revocation::{Revocations, group_revoked};
use crate::services::Services;
use crate::shutdown::{Shutdown, has_shut_down};
use crate::streams::Streams;

pub(crate) struct Protocols {
    pub(crate) services: Services,
    pub(crate) receives: Receives,
    pub(crate) assemblies: Assemblies,
    pub(crate) streams: Streams,
    pub(crate) handlers: Handlers,
    pub(crate) queries: Queries,
    pub(crate) remote: RemoteMemory,
    pub(crate) failures: Failures,
    pub(crate) paths: Paths,
    pub(crate) shutdown: Shutdown,
    pub(crate) revocations: Revocations,
    pub(crate) agreements: Agreements,
    pub(crate) partitions: Partitions,
}

impl Protocols {
    pub(crate) fn new(rank: Rank, size: u32, params: &Params) -> Self {
        let mut services = Services::new(rank, size);
        Self {
            receives: Receives::new(size, params),
            assemblies: Assemblies::new(size),
            streams: Streams::new(&mut services.ops),
            handlers: Handlers::new(params),
            queries: Queries::new(),
            remote: RemoteMemory::new(&mut services.ops),
            failures: Failures::default(),
            paths: Paths::default(),
            shutdown: Shutdown::default(),
            revocations: Revocations::default(),
            agreements: Agreements::default(),
            partitions: Partitions::default(),
            services,
        }
    }

    /// This rank has seen a peer die or misbehave.
    #[cold]
    pub(crate) fn fail_peer(&mut self, peer: Rank, cause: Error) {
        self.accept_death(Death::seen_by(self.services.rank, peer, cause));
    }

    /// Cuts the dead off, and tells the others.
    pub(crate) fn accept_death(&mut self, death: Death) {
        let is_news = !self.services.peers.has_failed(death.dead()) && !self.shutdown.all_are_leaving();
        self.cut_off(death.dead(), death.cause().clone());
        if is_news {
            self.failures.spread(&mut self.services, death);
        }
    }

    /// This rank has no way to a peer that may well be alive.
    pub(crate) fn lose_path(&mut self, peer: Rank, cause: Error) {
        if !self.services.peers.has_failed(peer) {
            self.cut_off(peer, cause);
            if self.paths.lose(peer) {
                self.on_path_lost(LostPath { from: self.services.rank, to: peer });
            }
        }
    }

    /// A rank has no way to another.
    pub(crate) fn on_path_lost(&mut self, path: LostPath) {
        let Self { services, paths, receives, shutdown, .. } = self;
        if shutdown.all_are_leaving() || !paths.spread(services, path) {
            return;
        }
        if path.to == services.rank {
            let what = "has no path to this rank, though both live; its own error says why";
            paths.lose(path.from);
            self.cut_off(path.from, Error::peer_failed(path.from, what));
        } else if paths.has(path.reversed()) {
            receives.on_path_broken(services, [path.from, path.to], &path.error());
        } else {
            services.deferred.push_back(Deferred::Doubt(path.to));
        }
        if self.paths.is_own_loss(path.from) {
            self.on_path_lost(LostPath { from: self.services.rank, to: path.from });
        }
    }

    /// Ends all dealings with a peer, and fails what needs it.
    pub(crate) fn cut_off(&mut self, peer: Rank, cause: Error) {
        let services = &mut self.services;
        if services.peers.has_failed(peer) {
            return;
        }
        services.mark_failed(peer, &cause);
        if let Some(receive) = self.assemblies.abandon(peer) {
            services.ops.finish(receive, Err(cause.clone()));
        }
        self.streams.on_peer_failed(&mut services.ops, peer, &cause);
        self.remote.on_peer_failed(services, peer, &cause);
        self.agreements.on_peer_failed(services);
        self.partitions.close(services, &cause, |key| key.peer == peer);
        if !self.shutdown.all_are_leaving() {
            self.receives.on_peer_failed(services, peer, &cause);
            self.failures.record(cause);
        }
    }

    /// A peer has shut down. `life` is `Life::Leaving` or `Life::Gone`.
    pub(crate) fn on_peer_left(&mut self, peer: Rank, life: fn(Error) -> Life) {
        let cause = Error::peer_failed(peer, "has shut down");
        self.services.mark_absent(peer, life(cause.clone()));
        self.receives.on_peer_absent(&mut self.services.ops, peer, &cause);
        self.partitions.close(&mut self.services, &cause, |key| key.peer == peer);
    }

    /// The context of the group whose first member is `first` has been revoked, here or elsewhere.
    pub(crate) fn on_revocation(&mut self, context: Context, first: Rank) {
        let is_own = self.receives.members(context).is_some_and(|members| members[0] == first);
        if self.revocations.spread(&mut self.services, context, first) && is_own {
            self.apply_revocation(context);
        }
    }

    /// Closes one of this rank's contexts, if it is known to be revoked.
    pub(crate) fn apply_revocation(&mut self, context: Context) {
        let Self { services, receives, revocations, partitions, .. } = self;
        let Some(members) = receives.members(context).filter(|members| revocations.has(context, members[0])) else {
            return;
        };
        revocations.tell_members(services, context, members);
        let cause = group_revoked();
        receives.close_context(services, context, &cause);
        // A receiver that has forgotten the context would keep these waiting.
        rendezvous::recall_all(services, context);
        partitions.fail(services, receives, &cause, |key| key.context() == context);
    }

    /// This rank begins to leave, unless it has.
    pub(crate) fn begin_shutdown(&mut self) {
        if !self.shutdown.is_leaving() {
            self.shutdown.begin();
            self.receives.close_all(&mut self.services, has_shut_down());
            self.partitions.close(&mut self.services, &has_shut_down(), |_| true);
            self.agreements.begin_shutdown(&mut self.services);
        }
    }
}
