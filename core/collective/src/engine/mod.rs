//! One rank's teams and runs, and the three ways to start a collective.

mod watch;

use std::any::Any;

use nemra_channel::{Channel, Context, DONE};
use nemra_netmod::{OpId, Params, Result, abort_on_panic};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::watch::Watch;
use crate::collective::Collective;
use crate::run::{self, Line, Pace, Run, Transfer};
use crate::schedule::LINE;
use crate::team::{Round, Team};

/// The most scratch memory that is kept for later collectives.
const MOST_KEPT: usize = 16 << 20;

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
    transfers: Slab<Transfer>,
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

/// Scratch memory that no run uses. The last is the most likely to be in the cache.
#[derive(Default)]
struct Spare {
    buffers: Vec<Vec<Line>>,
    bytes: usize,
}

impl Spare {
    #[inline(always)]
    fn take(&mut self) -> Vec<Line> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.len() * LINE;
        buffer
    }

    #[inline(always)]
    fn give_back(&mut self, buffer: Vec<Line>) {
        if !buffer.is_empty() && self.bytes + buffer.len() * LINE <= MOST_KEPT {
            self.bytes += buffer.len() * LINE;
            self.buffers.push(buffer);
        }
    }
}

impl Engine {
    /// An engine with no teams. All ranks must give the same `coll_*` parameters.
    pub fn new(params: &Params) -> Self {
        let (teams, by_context, entries, transfers, spare) = Default::default();
        Self { params: params.clone(), teams, by_context, entries, transfers, spare, watch: Watch::new() }
    }

    /// Takes on a team. If the caller has opened its context, a member's death fails all its collectives at once.
    pub fn add_team(&mut self, team: Team) -> TeamId {
        let id = TeamId(self.teams.vacant_key());
        self.by_context.insert(team.context, id);
        self.teams.insert((team, 1));
        id
    }

    /// Gives a team up. Its context is forgotten once its collectives are over and released.
    pub fn remove_team(&mut self, channel: &mut Channel, team: TeamId) {
        self.teams[team.0].1 -= 1;
        if self.teams[team.0].1 == 0 {
            let context = self.teams.remove(team.0).0.context;
            self.by_context.remove(&context);
            channel.forget_context(context);
        }
    }

    /// Passes over a call that this member will not take part in. Members that need it for that call get an error.
    #[cold]
    pub fn refuse(&mut self, team: TeamId, persistent: bool) {
        let team = &mut self.teams[team.0].0;
        team.has_failed = true;
        if persistent {
            // If there is none left, the other members have refused too.
            let _ = team.take_persistent_tag();
        } else {
            team.take_tag(Round::ONLY);
        }
    }

    /// Starts a collective that runs once. A caller that will only wait for it says how often a step may look for
    /// a short message, in `spins`. An error means that the arguments are wrong, and counts as a `refuse`.
    ///
    /// # Safety
    /// Until the operation ends, the collective's callbacks must stay alive, its input readable and unchanged, and
    /// its output writable and otherwise unused. Input, output and the output's blocks must not overlap.
    #[inline]
    pub unsafe fn start(
        &mut self,
        channel: &mut Channel,
        team: TeamId,
        collective: &Collective<'_>,
        spins: Option<u32>,
        keep: Option<Box<dyn Any>>,
    ) -> Result<OpId> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.start_round(channel, team, collective, Round::ONLY, spins, keep) }
    }

    /// Like `start`, for one of the collectives that make up a call.
    ///
    /// # Safety
    /// As for `start`.
    #[inline]
    pub unsafe fn start_round(
        &mut self,
        channel: &mut Channel,
        team: TeamId,
        collective: &Collective<'_>,
        round: Round,
        spins: Option<u32>,
        keep: Option<Box<dyn Any>>,
    ) -> Result<OpId> {
        let members = &mut self.teams[team.0].0;
        let tag = members.take_tag(round);
        let schedule = members.schedule(collective, &self.params)?.clone();
        let mut scratch = if schedule.scratch == 0 { Vec::new() } else { self.spare.take() };
        run::reserve(&mut scratch, &schedule).inspect_err(|_| members.has_failed = true)?;
        // SAFETY: the operation ends with the run, and the caller vouches for that time.
        let mut run = unsafe { Run::new(schedule, collective.binding, scratch, members.context, tag, round) };
        run.begin();
        // Most short collectives end here, and never need an entry.
        let pace = spins.map_or(Pace::Post, Pace::Spin);
        if let Some(outcome) = run.resume(self.entries.vacant_key(), channel, &mut self.transfers, pace) {
            self.spare.give_back(run.scratch);
            return Ok(finished(channel, outcome));
        }
        let op = channel.start_external();
        self.insert(Entry { run, team, op: Some(op), persistent: false, _keep: keep });
        channel.flush();
        Ok(op)
    }

    /// Ends a call that consists of rounds. Until then, messages for its later rounds are kept.
    pub fn end_call(&mut self, team: TeamId) {
        self.teams[team.0].0.rounds_to_come = 0..0;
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
        run::reserve(&mut scratch, &schedule).inspect_err(|_| members.has_failed = true)?;
        // SAFETY: the run begins only in `restart`, whose caller vouches for it.
        let run = unsafe { Run::new(schedule, collective.binding, scratch, members.context, tag, Round::ONLY) };
        Ok(Prepared(self.insert(Entry { run, team, op: None, persistent: true, _keep: keep })))
    }

    /// Starts a persistent collective. A caller that goes on to wait for it should call `hurry` first.
    ///
    /// # Safety
    /// As for `start`, for the collective that was given to `prepare`.
    ///
    /// # Panics
    /// If it is active.
    #[inline]
    pub unsafe fn restart(&mut self, channel: &mut Channel, prepared: Prepared) -> OpId {
        let entry = &mut self.entries[prepared.0];
        assert!(entry.op.is_none(), "the collective is active");
        entry.run.begin();
        if let Some(outcome) = entry.run.resume(prepared.0, channel, &mut self.transfers, Pace::Defer) {
            return finished(channel, outcome);
        }
        channel.flush();
        *entry.op.insert(channel.start_external())
    }

    /// Frees a persistent collective. If it is active, it runs to its end first.
    pub fn release(&mut self, channel: &mut Channel, prepared: Prepared) {
        let entry = &mut self.entries[prepared.0];
        entry.persistent = false;
        if entry.op.is_none() {
            self.remove(channel, prepared.0);
        }
    }

    /// Takes the channel's notices, and the steps that they allow. Returns whether there was one.
    pub fn advance(&mut self, channel: &mut Channel) -> bool {
        abort_on_panic(|| self.take_notices(channel, Pace::Post))
    }

    /// Like `advance`, for a caller that has nothing else to do: a step may look `spins` times for a short message.
    #[inline]
    pub fn hurry(&mut self, channel: &mut Channel, spins: u32) -> bool {
        abort_on_panic(|| self.take_notices(channel, Pace::Spin(spins)))
    }

    fn take_notices(&mut self, channel: &mut Channel, pace: Pace) -> bool {
        let moved = channel.has_notices();
        while let Some((token, completion)) = channel.next_notice() {
            let Transfer { run: id, due, .. } = self.transfers.remove(token as usize);
            let run = &mut self.entries[id].run;
            let (was_void, is_last) = (run.is_void, run.transferred(completion, due));
            if run.is_void && !was_void {
                self.stop_receiving(channel, id);
            }
            let entry = &mut self.entries[id];
            if is_last && let Some(outcome) = entry.run.resume(id, channel, &mut self.transfers, pace) {
                channel.finish_external(entry.op.take().expect("a run that waits has an operation"), outcome);
                if !entry.persistent {
                    self.remove(channel, id);
                }
            }
        }
        channel.flush();
        moved
    }

    /// Cancels the receives of a run that has become void.
    #[cold]
    fn stop_receiving(&mut self, channel: &mut Channel, id: usize) {
        self.teams[self.entries[id].team.0].0.has_failed = true;
        for (token, transfer) in self.transfers.iter().filter(|(_, transfer)| transfer.run == id) {
            channel.cancel_listened(transfer.op, token as u32);
        }
    }

    fn insert(&mut self, entry: Entry) -> usize {
        self.teams[entry.team.0].1 += 1;
        self.entries.insert(entry)
    }

    fn remove(&mut self, channel: &mut Channel, id: usize) {
        let entry = self.entries.remove(id);
        self.spare.give_back(entry.run.scratch);
        self.remove_team(channel, entry.team);
    }
}

/// The operation of a run that ended within the call that started it.
#[inline(always)]
fn finished(channel: &mut Channel, outcome: Result<()>) -> OpId {
    if outcome.is_ok() {
        return DONE;
    }
    let op = channel.start_external();
    channel.finish_external(op, outcome);
    op
}
