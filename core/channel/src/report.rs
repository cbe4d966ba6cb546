//! Saying what a rank waits for and what it holds, so that a hang explains itself.

use crate::channel::Channel;
use crate::matching::{Context, Key};
use crate::ops::{Activity, Stage};
use crate::outbox::Route;

/// The most lines of each kind.
const MOST: usize = 12;

impl Channel {
    /// A line for each pending operation and each unmatched message. `probe` is what the caller is looking for,
    /// and `name` says what a context is, as "in ...".
    pub fn report(&self, probe: Option<Key>, name: impl Fn(Context) -> String) -> Vec<String> {
        let core = &self.core;
        let label = |key: Key| {
            let peer = if key.peer == Key::ANY_SOURCE { "any rank".to_owned() } else { key.peer.to_string() };
            let tag = if key.tag() == Key::ANY_TAG { "any tag".to_owned() } else { format!("tag {}", key.tag()) };
            format!("{peer} with {tag} {}", name(key.context()))
        };
        let pending = core.ops.pending().filter_map(|(_, op)| {
            let what = match op.stage {
                Stage::Posted => format!("a message from {}", label(op.key)),
                Stage::Busy(Activity::Receive) => format!("the data of a message from {}", label(op.key)),
                Stage::Busy(Activity::Send) => format!("its send to {}", label(op.key)),
                Stage::Busy(Activity::ActiveMessage) => format!("its active message to {}", op.key.peer),
                Stage::Busy(Activity::Remote) => format!("an access to a segment, with {}", op.key.peer),
                _ => return None,
            };
            let route = core.outbox.peers.get(op.key.peer.index()).map(|peer| peer.route);
            let note = if let Some(Route::Dialling(_)) = route { " (no connection yet)" } else { "" };
            Some(format!("waits for {what}{note}"))
        });
        let unmatched = core
            .held
            .queue
            .iter()
            .map(|(key, message)| format!("holds {} unmatched bytes from {}", message.len(), label(key)));
        let early = core.handlers.early.iter();
        let early =
            early.map(|(tag, source, _)| format!("holds an active message from {source}: tag {tag} has no handler"));
        let leaving = core.departure.cause.iter().map(|_| "waits for the other ranks to shut down".to_owned());
        let probe = probe.map(|key| format!("waits in a probe for a message from {}", label(key)));
        probe
            .into_iter()
            .chain(abridge(pending))
            .chain(abridge(unmatched))
            .chain(abridge(early))
            .chain(leaving)
            .collect()
    }
}

fn abridge(mut lines: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let first: Vec<_> = lines.by_ref().take(MOST).collect();
    let rest = Some(lines.count()).filter(|&rest| rest > 0);
    first.into_iter().chain(rest.map(|rest| format!("and {rest} more like these")))
}
