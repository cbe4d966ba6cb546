//! Pairing receives with messages, the oldest first.
//!
//! Both queues keep their newest entries in plain order, where a program that receives in the order of sending
//! finds each match at the head. An entry that a search passes over moves into hash tables, once. So every
//! operation takes constant time on average, whatever the wildcards and however deep the queues.
#![forbid(unsafe_code)]

mod chains;
mod fifo;
mod key;
mod posted;
mod unexpected;

pub use key::{Context, Key};
pub use posted::Posted;
pub use unexpected::Unexpected;

#[cfg(test)]
mod tests {
    use nemra_base::{OpId, Rank};

    use super::*;

    /// Runs seeded random traffic through both queues, and through two plain lists that are searched in order.
    #[test]
    fn matches_are_those_of_a_linear_search() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            let (mut receives, mut messages) = (Vec::<(Key, u32)>::new(), Vec::<(Key, u32)>::new());
            let mut places = std::collections::HashMap::new();
            let take = |list: &mut Vec<(Key, u32)>, test: &dyn Fn(Key) -> bool| {
                list.iter().position(|&(key, _)| test(key)).map(|at| list.remove(at).1)
            };
            for id in 0..400 {
                let key = Key::new(Context(random.u32(0..2)), Rank(random.u32(0..3)), random.u32(0..3));
                // Long runs of one kind make the queues deep.
                if random.u32(0..10) < 2 + 6 * (id / 50 % 2) {
                    let expected = take(&mut receives, &|receive| receive.accepts(key));
                    assert_eq!(posted.take(key).map(|op| op.0), expected, "seed {seed}");
                    if expected.is_none() {
                        places.insert(id, unexpected.push(key, id));
                        messages.push((key, id));
                    }
                } else if random.u8(0..10) == 0 && !receives.is_empty() {
                    let (key, op) = receives.remove(random.usize(0..receives.len()));
                    posted.remove(key, OpId(op));
                } else if random.u8(0..10) == 0 && !messages.is_empty() {
                    let message = messages.remove(random.usize(0..messages.len()));
                    assert_eq!(unexpected.remove(places[&message.1]), message, "seed {seed}");
                } else {
                    let key = key.widened(random.usize(0..8).saturating_sub(4));
                    let expected = take(&mut messages, &|message| key.accepts(message));
                    assert_eq!(unexpected.peek(key).map(|(_, &id)| id), expected, "seed {seed}");
                    assert_eq!(unexpected.take(key).map(|(_, id)| id), expected, "seed {seed}");
                    if expected.is_none() {
                        posted.push(key, OpId(id));
                        receives.push((key, id));
                    }
                }
                assert_eq!((posted.is_empty(), unexpected.len()), (receives.is_empty(), messages.len()));
            }
        }
    }
}
