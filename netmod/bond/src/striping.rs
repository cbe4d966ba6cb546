//! Which link pulls the next range, and how much. Links need no declared speed: each pulls more as its ranges arrive.

use crate::pace::Pace;

/// A range takes its link about this many seconds, so that links end a message at nearly the same time.
const SLICE: f64 = 1e-3;
/// How many ranges a link has under way, to hide the round trip.
const DEPTH: f64 = 4.0;

/// A link over which long messages are striped.
pub(crate) struct Stripe<'a> {
    pub(crate) rail: usize,
    pub(crate) pace: &'a Pace,
    /// Whether it has a ticket for the next range.
    pub(crate) can_pull: bool,
    /// Whether it has asked for one.
    pub(crate) has_asked: bool,
}

/// The bytes that wait for a link.
pub(crate) struct Backlog {
    /// Of the range that is next.
    pub(crate) next: usize,
    /// Of all ranges.
    pub(crate) all: usize,
}

/// The rail for the start of the next range, and how much it takes. `None` means to wait until a range has arrived.
pub(crate) fn choose(stripes: &[Stripe<'_>], backlog: Backlog, shortest: usize) -> Option<(usize, usize)> {
    let with_any_stub = |len: usize| if backlog.next < len + shortest / 2 { backlog.next } else { len };
    let able = stripes.iter().filter(|stripe| stripe.can_pull);
    if let Some(untried) = able.clone().find(|stripe| stripe.pace.speed(0).is_none() && stripe.pace.flying() == 0) {
        return Some((untried.rail, with_any_stub(shortest)));
    }
    // A link that is yet to be tried counts as fast, or the others would leave it nothing to show its speed on.
    let fastest = stripes.iter().filter_map(|stripe| stripe.pace.speed(0)).max_by(f64::total_cmp);
    let speed = |it: &Stripe<'_>| it.pace.speed(0).or(fastest.filter(|_| it.has_asked && it.pace.flying() == 0));
    let bytes = (backlog.all + stripes.iter().map(|stripe| stripe.pace.flying()).sum::<usize>()) as f64;
    let all_done = bytes / stripes.iter().filter_map(speed).sum::<f64>();
    // A share is kept for a link whose ticket is on the way, but no link idles for that: the sender may be computing.
    let may_wait = able.clone().any(|stripe| stripe.pace.flying() > 0);
    let bids = stripes.iter().filter(|it| it.can_pull || (it.has_asked && may_wait)).filter_map(|stripe| {
        let (speed, flying, shortest) = (speed(stripe)?, stripe.pace.flying() as f64, shortest as f64);
        let (slice, share) = ((speed * SLICE).max(shortest), speed * all_done - flying);
        let len = slice.min(share.max(shortest)).min(backlog.next as f64);
        let done = (flying + len) / speed;
        let is_ready = stripe.can_pull && flying < DEPTH * slice;
        Some(Bid { rail: stripe.rail, len, done, is_in_share: len <= share, is_ready })
    });
    // A slow link takes nothing that would keep the others waiting at the end.
    let soonest = bids.clone().map(|bid| bid.done).min_by(f64::total_cmp)?;
    let useful = bids.filter(|bid| bid.is_ready && (bid.is_in_share || bid.done <= soonest));
    useful.min_by(|one, other| one.done.total_cmp(&other.done)).map(|bid| (bid.rail, with_any_stub(bid.len as usize)))
}

/// What a link would take.
struct Bid {
    rail: usize,
    len: f64,
    /// In how many seconds that would have arrived.
    done: f64,
    /// Whether that is no later than the whole backlog would, over all links.
    is_in_share: bool,
    /// Whether it has a ticket, and room for another range.
    is_ready: bool,
}
