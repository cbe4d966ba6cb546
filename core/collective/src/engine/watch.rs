//! Ending collectives whose members disagree, where no message shows that.
//!
//! A member may have refused a collective, or wait for a message that another's schedule lacks. So a run whose transfer
//! stalls asks the peer what it is doing in that call. The peer answers once it has come to the call, and only if it
//! will not do its part. Messages that are left over are dropped, so that none waits for a tag to come round again.

use std::time::{Duration, Instant};

use nemra_base::{abort_on_panic, notice};
use nemra_channel::{Channel, Key, Query};
use nemra_netmod::Local;
use rustc_hash::FxHashMap;

use super::Engine;
use crate::signature::Signature;
use crate::team::Team;

/// How often the watch looks. A transfer has stalled when two looks in a row find it under way.
const PERIOD: Duration = Duration::from_millis(100);
const STALLED: u8 = 2;
/// A rank with a million collectives under way must not double its messages.
const QUESTIONS_PER_LOOK: usize = 64;
/// How many unexpected messages and runs a look goes through, on average, in search of leftovers.
const SWEPT_PER_LOOK: usize = 4096;

// A query's first word. The second is a signature.
/// The sender waits. The last two words count the messages that its schedule sends to the receiver, and receives.
const QUESTION: u32 = 0;
/// The sender has no more to send in that call. This is no news if its messages have come meanwhile.
const FINISHED: u32 = 1;
/// The sender's call is not the receiver's.
const DISAGREES: u32 = 2;

pub(super) struct Watch {
    next_look: Option<Instant>,
    /// Questions about calls that this rank has not come to.
    questions: Vec<Query>,
    /// The runs by their keys with this rank, as of the last `index_runs`.
    runs: FxHashMap<Key, usize>,
    sweep_credit: usize,
    /// How many groups are being made that other members may use before this rank knows their contexts.
    expected_teams: usize,
    has_warned: bool,
}

impl Watch {
    pub(super) fn new() -> Self {
        // With room, so that a peer that is merely late makes a warm rank allocate nothing.
        let runs = FxHashMap::with_capacity_and_hasher(32, Default::default());
        Self {
            next_look: None,
            questions: Vec::with_capacity(32),
            runs,
            sweep_credit: 0,
            expected_teams: 0,
            has_warned: false,
        }
    }
}

/// How far this rank is with one collective.
enum Standing {
    NotReached,
    Running(usize),
    Void,
    /// It has finished it, refused it or freed it.
    Over,
}

impl Engine {
    /// Asks about stalled transfers, and answers others' questions. Call it at least ten times a second while waiting,
    /// with a progress and an `advance` after it.
    pub fn tick(&mut self, channel: &mut Channel<impl Local>, now: Instant) {
        if self.watch.next_look.is_some_and(|due| now < due) {
            return;
        }
        self.watch.next_look = Some(now + PERIOD);
        abort_on_panic(|| {
            self.ask(channel);
            self.hear(channel);
            self.watch.sweep_credit += SWEPT_PER_LOOK;
            if self.watch.sweep_credit >= channel.unexpected_count() + self.entries.len() {
                self.watch.sweep_credit = 0;
                self.sweep(channel);
            }
        });
    }

    /// Notes the start or the end of a time in which a context that this rank does not know may yet become its own.
    pub fn expect_team(&mut self, is_expected: bool) {
        self.watch.expected_teams = self.watch.expected_teams.strict_add_signed(if is_expected { 1 } else { -1 });
    }

    /// Drops the messages of collectives that are over at this rank. Their senders get an error if they still wait.
    pub fn sweep(&mut self, channel: &mut Channel<impl Local>) {
        if channel.unexpected_count() == 0 {
            return;
        }
        self.index_runs(channel);
        let is_left_over = |&key: &Key| {
            self.team_of(channel, key).is_some()
                && matches!(self.standing(channel, key), Standing::Over | Standing::Void)
        };
        for key in Vec::from_iter(channel.unexpected_keys().filter(is_left_over)) {
            self.drop_leftovers(channel, key);
        }
    }

    fn ask(&mut self, channel: &mut Channel<impl Local>) {
        let mut allowed = QUESTIONS_PER_LOOK;
        for transfer in self.transfers.iter_mut().filter(|transfer| transfer.age < STALLED) {
            if transfer.age + 1 == STALLED {
                let Some(left) = allowed.checked_sub(1) else { continue };
                allowed = left;
                let run = &self.entries[transfer.run].run;
                let (key, (sent, received)) = (run.key(transfer.peer), run.schedule.traffic_with(transfer.peer));
                // Subgroups form on a context that is never opened, and on which a tag says nothing of the order.
                if channel.knows_context(key.context()) {
                    channel.send_query(Query { key, words: [QUESTION, run.signature.0, sent, received] });
                }
            }
            transfer.age += 1;
        }
    }

    fn hear(&mut self, channel: &mut Channel<impl Local>) {
        let mut queries = std::mem::take(&mut self.watch.questions);
        queries.extend(std::iter::from_fn(|| channel.next_query()));
        if !queries.is_empty() {
            self.index_runs(channel);
        }
        queries.retain(|&query| channel.context_failure(query.key.context()).is_none() && !self.settle(channel, query));
        self.watch.questions = queries;
    }

    /// Acts on a query. Returns false if it must wait until this rank has come to its call.
    fn settle(
        &mut self,
        channel: &mut Channel<impl Local>,
        Query { key, words: [what, signature, sent, received] }: Query,
    ) -> bool {
        let theirs = Signature(signature);
        match (what, self.standing(channel, key)) {
            (QUESTION, Standing::NotReached) => return false,
            (QUESTION, Standing::Over) => {
                self.drop_leftovers(channel, key);
                answer(channel, key, FINISHED, Signature::VOID);
            }
            (QUESTION, Standing::Void) => {
                answer(channel, key, DISAGREES, Signature::VOID);
                self.drop_leftovers(channel, key);
            }
            (QUESTION, Standing::Running(id)) => {
                let run = &self.entries[id].run;
                if theirs != run.signature || run.schedule.traffic_with(key.peer) != (received, sent) {
                    answer(channel, key, DISAGREES, run.signature);
                    self.make_void(channel, id, key, theirs);
                }
            }
            (FINISHED, Standing::Running(id)) => {
                let was_waiting = self.transfers.cancel(channel, |it| it.run == id && it.peer == key.peer);
                if was_waiting {
                    self.make_void(channel, id, key, theirs);
                }
            }
            (DISAGREES, Standing::Running(id)) => self.make_void(channel, id, key, theirs),
            _ => {}
        }
        true
    }

    fn make_void(&mut self, channel: &mut Channel<impl Local>, id: usize, key: Key, theirs: Signature) {
        self.entries[id].run.disagree(key.peer, theirs);
        self.stop_receiving(channel, id);
    }

    fn drop_leftovers(&mut self, channel: &mut Channel<impl Local>, key: Key) {
        let mut any_data = false;
        while let Some(message) = channel.discard(key) {
            any_data |= Signature(message.signature).kind().is_some();
        }
        if !any_data {
            return;
        }
        answer(channel, key, DISAGREES, Signature::VOID);
        // Neither side may have seen an error, as when both took themselves for the root of a short broadcast.
        if self.team_of(channel, key).is_some_and(|team| !team.has_failed)
            && !std::mem::replace(&mut self.watch.has_warned, true)
        {
            let what = "sent data in a collective that this rank finished without it; their roots or counts differ";
            notice(channel.rank(), format_args!("{} {what}", key.peer));
        }
    }

    fn index_runs(&mut self, channel: &Channel<impl Local>) {
        self.watch.runs.clear();
        self.watch.runs.extend(self.entries.iter().map(|(id, entry)| (entry.run.key(channel.rank()), id)));
    }

    fn team_of(&self, channel: &Channel<impl Local>, key: Key) -> Option<&Team> {
        let id = self.by_context.get(&key.context()).filter(|_| channel.knows_context(key.context()))?;
        Some(&self.teams[id.0].0)
    }

    fn standing(&self, channel: &Channel<impl Local>, key: Key) -> Standing {
        let run = self.watch.runs.get(&Key::new(key.context(), channel.rank(), key.tag())).copied();
        match (self.team_of(channel, key), run) {
            (_, Some(id)) if self.entries[id].run.is_void => Standing::Void,
            (_, Some(id)) => Standing::Running(id),
            (None, _) if channel.knows_context(key.context()) || self.watch.expected_teams > 0 => Standing::NotReached,
            (Some(team), _) if !team.has_reached(key.tag()) => Standing::NotReached,
            _ => Standing::Over,
        }
    }
}

fn answer(channel: &mut Channel<impl Local>, key: Key, what: u32, signature: Signature) {
    channel.send_query(Query { key, words: [what, signature.0, 0, 0] });
}
