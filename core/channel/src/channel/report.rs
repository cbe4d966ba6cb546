//! Saying what a rank waits for and what it holds, so that a hang explains itself.

use nemra_netmod::Local;

use super::Channel;
use crate::matching::{Context, Key};
use crate::ops::Activity;
use crate::peers::Route;
use crate::protocols::Protocols;

/// The most lines of each kind.
const MOST: usize = 12;

impl<L: Local> Channel<L> {
    /// A line for each pending operation and each unmatched message. `probes` are what callers are looking for,
    /// and `name` says what a context is, as "in ...".
    pub fn report(&self, probes: &[Key], name: impl Fn(Context) -> String) -> Vec<String> {
        let Protocols { services, receives, handlers, shutdown, .. } = &self.protocols;
        let label = |key: Key| {
            let peer = if key.peer == Key::ANY_SOURCE { "any rank".to_owned() } else { key.peer.to_string() };
            let tag = if key.tag() == Key::ANY_TAG { "any tag".to_owned() } else { format!("tag {}", key.tag()) };
            format!("{peer} with {tag} {}", name(key.context()))
        };
        let pending = services.ops.pending().filter_map(|(_, activity, key)| {
            let what = match activity {
                Activity::Posted => format!("a message from {}", label(key)),
                Activity::Receive => format!("the data of a message from {}", label(key)),
                Activity::Send => format!("its send to {}", label(key)),
                Activity::ActiveMessage => format!("its active message to {}", key.peer),
                Activity::Remote => format!("an access to a segment, with {}", key.peer),
                Activity::Other => return None,
            };
            let is_dialling = key.peer != Key::ANY_SOURCE && services.peers.route(key.peer) == Route::Dialling;
            Some(format!("waits for {what}{}", if is_dialling { " (no connection yet)" } else { "" }))
        });
        let unmatched =
            receives.unexpected().map(|(key, len)| format!("holds {len} unmatched bytes from {}", label(key)));
        let early = handlers.unhandled();
        let early =
            early.map(|(tag, source)| format!("holds an active message from {source}: tag {tag} has no handler"));
        let leaving = shutdown.is_leaving().then(|| "waits for the other ranks to shut down".to_owned());
        probes
            .iter()
            .map(|&key| format!("waits in a probe for a message from {}", label(key)))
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
