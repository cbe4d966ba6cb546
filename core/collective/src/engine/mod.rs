//! One rank's teams and runs, and the three ways to start a collective.

mod paused;
mod watch;

use std::any::Any;

use nemra_base::{OpId, Result, abort_on_panic};
use nemra_channel::{Channel, Context, DONE};
use nemra_netmod::Local;
use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::paused::Paused;
use self::watch::Watch;
use crate::boards::Boards;
use crate::collective::Collective;
use crate::params::Params;
use crate::run::{Driver, Pace, Run};
use crate::scratch::{self, Spare};
use crate::team::{Call, Round, Sequence, Team};
use crate::transfers::{Transfer, Transfers};

/// A team that the engine knows.
#[derive(Clone, Copy, Debug)]
pub struct TeamId(usize);

/// A persistent collective. It must go back to [`Engine::release`].
#[derive(Clone, Copy, Debug)]
pub struct Prepared(usize);

/// Runs one rank's collectives. It must outlive the channel, which may use its scratch memory.
///
/// A start returns an operation of the channel, or [`DONE`]. That ends only when no step can touch the caller's
/// memory any more, also on failure. The callbacks of a collective must not unwind. `keep` is dropped once they
/// are no longer called.
pub struct Engine {
    params: Params,
    /// With the number of its users: its owner, and each of its entries.
    teams: Slab<(Team, usize)>,
    by_context: FxHashMap<Context, TeamId>,
    entries: Slab<Entry>,
    transfers: Transfers,
    boards: Boards,
    spare: Spare,
    watch: Watch,
}

/// A run that is waiting, or is persistent.
struct Entry {
    run: Run,
    team: TeamId,
    /// While it is active.
    op: Option<OpId>,
    persistent: bool,
    /// What its callbacks need.
    _keep: Option<Box<dyn Any>>,
}

impl Engine {
    /// An engine with no teams. All ranks must give the same `coll_*` parameters.
    pub fn new(params: &Params, channel: &mut Channel<impl Local>) -> Self {
        let (teams, by_context, entries, boards, spare) = Default::default();
        let transfers = Transfers::new(channel);
        Self { params: params.clone(), teams, by_context, entries, transfers, boards, spare, watch: Watch::new() }
    }

    /// Takes on a team. If the caller has opened its context, a member's death fails all its collectives at once.
    pub fn add_team(&mut self, team: Team) -> TeamId {
        let id = TeamId(self.teams.vacant_key());
        self.by_context.insert(team.context, id);
        self.teams.insert((team, 1));
        id
    }

    /// Gives a team up. Its context is forgotten once its collectives are over and released.
    pub fn remove_team(&mut self, channel: &mut Channel<impl Local>, team: TeamId) {
        self.teams[team.0].1 -= 1;
        if self.teams[team.0].1 == 0 {
            let context = self.teams.remove(team.0).0.context;
            self.by_context.remove(&context);
            channel.forget_context(context);
        }
    }

    /// Cancels the receives that a team's collectives have posted, so that those fail.
    #[cold]
    pub fn interrupt(&mut self, channel: &mut Channel<impl Local>, team: TeamId) {
        let runs = Vec::from_iter(self.entries.iter().filter(|(_, entry)| entry.team.0 == team.0).map(|(id, _)| id));
        runs.into_iter().for_each(|id| self.stop_receiving(channel, id));
    }

    /// Passes over a call that this member will not take part in. Members that need it for that call get an error.
    #[cold]
    pub fn refuse(&mut self, team: TeamId, sequence: Sequence) {
        let team = &mut self.teams[team.0].0;
        team.has_failed = true;
        match sequence {
            Sequence::Common => drop(team.take_tag(Round::ONLY)),
            Sequence::Apart => drop(team.take_tag(Round::APART)),
            // If there is none left, the other members have refused too.
            Sequence::Persistent => drop(team.take_persistent_tag()),
        }
    }

    /// Starts a collective that runs once. An error means that the arguments are wrong, and counts as a `refuse`.
    ///
    /// # Safety
    /// Until the operation ends, the collective's callbacks must stay alive, its input readable and unchanged, and
    /// its output writable and otherwise unused. Input, output and the output's blocks must not overlap.
    #[inline]
    pub unsafe fn start(
        &mut self,
        channel: &mut Channel<impl Local>,
        team: TeamId,
        collective: &Collective<'_>,
        pace: Pace,
        keep: Option<Box<dyn Any>>,
    ) -> Result<OpId> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.start_round(channel, team, collective, Round::ONLY, pace, keep) }
    }

    /// Like `start`, for one of the collectives that make up a call.
    ///
    /// # Safety
    /// As for `start`.
    #[inline]
    pub unsafe fn start_round(
        &mut self,
        channel: &mut Channel<impl Local>,
        team: TeamId,
        collective: &Collective<'_>,
        round: Round,
        pace: Pace,
        keep: Option<Box<dyn Any>>,
    ) -> Result<OpId> {
        let members = &mut self.teams[team.0].0;
        let tag = members.take_tag(round);
        let schedule = members.schedule(collective, &self.params)?.clone();
        let mut scratch = if schedule.scratch == 0 { Vec::new() } else { self.spare.take() };
        scratch::reserve(&mut scratch, &schedule).inspect_err(|_| members.has_failed = true)?;
        // SAFETY: the operation ends with the run, and the caller vouches for that time.
        let mut run = unsafe { Run::new(schedule, collective.binding, scratch, members.context, tag, round) };
        run.begin();
        // Most short collectives end here, and never need an entry.
        let driver = Driver {
            id: self.entries.vacant_key(),
            channel,
            transfers: &mut self.transfers,
            boards: &mut self.boards,
            pace,
        };
        if let Some(outcome) = run.resume(driver) {
            self.spare.give_back(run.scratch);
            return Ok(finished(channel, outcome));
        }
        let op = channel.start_external();
        self.insert(Entry { run, team, op: Some(op), persistent: false, _keep: keep });
        channel.flush();
        Ok(op)
    }

    /// Takes the team's next turn for a call that consists of rounds. `purpose`, which is not 0, tells it from others.
    pub fn begin_call(&mut self, team: TeamId, purpose: u8) -> Call {
        self.teams[team.0].0.begin_call(purpose)
    }

    /// Ends such a call. Until then, messages for its later rounds are kept.
    pub fn end_call(&mut self, team: TeamId, call: Call) {
        self.teams[team.0].0.end_call(call);
    }

    /// Makes a persistent collective. Members must make theirs in the same order, and may start them in any.
    /// An error counts as a `refuse`.
    pub fn prepare(
        &mut self,
        team: TeamId,
        collective: &Collective<'_>,
        keep: Option<Box<dyn Any>>,
    ) -> Result<Prepared> {
        let members = &mut self.teams[team.0].0;
        let tag = members.take_persistent_tag()?;
        let schedule = members.schedule(collective, &self.params)?.clone();
        let mut scratch = Vec::new();
        scratch::reserve(&mut scratch, &schedule).inspect_err(|_| members.has_failed = true)?;
        // SAFETY: the run begins only in `restart`, whose caller vouches for it.
        let run = unsafe { Run::new(schedule, collective.binding, scratch, members.context, tag, Round::ONLY) };
        Ok(Prepared(self.insert(Entry { run, team, op: None, persistent: true, _keep: keep })))
    }

    /// Starts a persistent collective. A caller that goes on to wait for it should `advance` directly first.
    ///
    /// # Safety
    /// As for `start`, for the collective that was given to `prepare`.
    ///
    /// # Panics
    /// If it is active.
    #[inline]
    pub unsafe fn restart(&mut self, channel: &mut Channel<impl Local>, prepared: Prepared) -> OpId {
        let entry = &mut self.entries[prepared.0];
        assert!(entry.op.is_none(), "the collective is active");
        entry.run.begin();
        let driver = Driver {
            id: prepared.0,
            channel,
            transfers: &mut self.transfers,
            boards: &mut self.boards,
            pace: Pace::Defer,
        };
        if let Some(outcome) = entry.run.resume(driver) {
            return finished(channel, outcome);
        }
        channel.flush();
        *entry.op.insert(channel.start_external())
    }

    /// Frees a persistent collective. If it is active, it runs to its end first.
    pub fn release(&mut self, channel: &mut Channel<impl Local>, prepared: Prepared) {
        let entry = &mut self.entries[prepared.0];
        entry.persistent = false;
        if entry.op.is_none() {
            self.remove(channel, prepared.0);
        }
    }

    /// Takes the steps that ended transfers allow. Returns whether there was one.
    ///
    /// # Panics
    /// With [`Pace::Defer`], since that would never end.
    #[inline]
    pub fn advance(&mut self, channel: &mut Channel<impl Local>, pace: Pace) -> bool {
        assert!(pace != Pace::Defer, "there is no later call to defer to");
        abort_on_panic(|| self.take_completions(channel, pace))
    }

    fn take_completions(&mut self, channel: &mut Channel<impl Local>, pace: Pace) -> bool {
        let mut moved = false;
        while let Some((Transfer { run: id, due, .. }, completion)) = self.transfers.next_ended(channel) {
            moved = true;
            let run = &mut self.entries[id].run;
            let (was_void, is_last) = (run.is_void, run.transferred(completion, due));
            if run.is_void && !was_void {
                self.stop_receiving(channel, id);
            }
            if is_last {
                self.resume(channel, id, pace);
            }
        }
        channel.flush();
        moved
    }

    #[inline(always)]
    fn resume(&mut self, channel: &mut Channel<impl Local>, id: usize, pace: Pace) {
        let entry = &mut self.entries[id];
        if let Some(outcome) =
            entry.run.resume(Driver { id, channel, transfers: &mut self.transfers, boards: &mut self.boards, pace })
        {
            channel.finish_external(entry.op.take().expect("a run that waits has an operation"), outcome);
            if !entry.persistent {
                self.remove(channel, id);
            }
        }
    }

    /// Cancels the receives of a run that has become void.
    #[cold]
    fn stop_receiving(&mut self, channel: &mut Channel<impl Local>, id: usize) {
        self.teams[self.entries[id].team.0].0.has_failed = true;
        self.transfers.cancel(channel, |transfer| transfer.run == id);
    }

    fn insert(&mut self, entry: Entry) -> usize {
        self.teams[entry.team.0].1 += 1;
        self.entries.insert(entry)
    }

    fn remove(&mut self, channel: &mut Channel<impl Local>, id: usize) {
        let entry = self.entries.remove(id);
        self.spare.give_back(entry.run.scratch);
        self.remove_team(channel, entry.team);
    }
}

/// The operation of a run that ended within the call that started it.
#[inline(always)]
fn finished(channel: &mut Channel<impl Local>, outcome: Result<()>) -> OpId {
    if outcome.is_ok() {
        return DONE;
    }
    let op = channel.start_external();
    channel.finish_external(op, outcome);
    op
}
