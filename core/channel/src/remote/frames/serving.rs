//! The owner's side of accesses in frames.

use nemra_base::{Rank, RawBuf};
use nemra_layout::{Data, DataLayout};
use rustc_hash::{FxHashMap, FxHashSet};

use super::fields::*;
use crate::ops::Activity;
use crate::rejection::Rejection::{self, Malformed};
use crate::remote::exposure::Exposures;
use crate::remote::update::{Action, Update};
use crate::services::Services;

#[derive(Default)]
pub(crate) struct Serving {
    /// What each peer has described last.
    layouts: FxHashMap<Rank, DataLayout>,
    /// The peers whose next reply must say that a put or an update has missed.
    missed: FxHashSet<Rank>,
}

impl Serving {
    pub(crate) fn on_piece(
        &mut self,
        services: &mut Services,
        exposures: &Exposures,
        piece: Piece<'_>,
    ) -> Result<(), Rejection> {
        let Piece { peer, fields, position, data, copier } = piece;
        let plain = exposures.get(fields.segment).filter(|_| fields.kind == PUT && !fields.has(HAS_GAPS));
        if let Some(memory) = plain.and_then(|it| it.memory.skip(fields.offset as usize).part(position, data.len()))
            && !data.is_empty()
        {
            // SAFETY: exposed memory is valid and open to peers' writes.
            unsafe { copier.fill(memory, data) };
        } else {
            self.act(services, exposures, piece)?;
        }
        if fields.kind == PING || fields.has(PINGS) {
            services.post_entry(peer, self.reply(peer).carrying(0, Data::EMPTY, None));
        }
        Ok(())
    }

    #[inline(never)]
    fn act(&mut self, services: &mut Services, exposures: &Exposures, piece: Piece<'_>) -> Result<(), Rejection> {
        let Piece { peer, fields, data, .. } = piece;
        match fields.kind {
            PING => {}
            DESCRIBE => _ = self.layouts.insert(peer, nemra_layout::decode(data).ok_or(Malformed("it is no layout"))?),
            GET => self.serve(services, exposures, piece, fields.value as usize)?,
            UPDATE if fields.update()?.0 == Action::Read => {
                self.serve(services, exposures, piece, fields.value as usize)?
            }
            PUT | UPDATE => self.serve(services, exposures, piece, data.len())?,
            _ => return Err(Malformed("an unknown kind of access")),
        }
        Ok(())
    }

    fn reply(&mut self, peer: Rank) -> Fields {
        Fields::of(REPLY).with(MISSED_EARLIER, !self.missed.is_empty() && self.missed.remove(&peer))
    }

    /// Does a put, a get or an update of `len` bytes.
    fn serve(
        &mut self,
        services: &mut Services,
        exposures: &Exposures,
        piece: Piece<'_>,
        len: usize,
    ) -> Result<(), Rejection> {
        let Piece { peer, fields, position, data, copier } = piece;
        let end = position.checked_add(len).ok_or(Malformed("its position overflows"))?;
        let target = if fields.has(HAS_GAPS) { self.layouts.get(&peer).cloned() } else { DataLayout::contiguous(end) };
        let target =
            target.filter(|target| end <= target.len()).and_then(|it| it.shifted(fields.offset.try_into().ok()?));
        let target = target.ok_or(Malformed("it does not fit its target"))?;
        let exposed = exposures.get(fields.segment);
        let Some((exposed, memory)) = exposed.zip(exposed.and_then(|it| it.locate(target, position..end))) else {
            if fields.kind == GET || fields.has(FETCHES) {
                let reply = self.reply(peer).with(MISSED, true).with_len(len);
                services.post_entry(peer, reply.carrying(position, Data::EMPTY, None));
            } else {
                self.missed.insert(peer);
            }
            return Ok(());
        };
        match fields.kind {
            // SAFETY: exposed memory is valid and open to peers' writes.
            PUT => unsafe { memory.fill(0, data, copier) },
            GET if services.outbox.is_sealed() => {}
            GET => {
                // The data is sent from where it lies, so the operation keeps the memory alive.
                let op = services.ops.start_plain(Activity::Remote, peer);
                services.ops.detach(op, exposed.backing.clone());
                services.enqueue(peer, self.reply(peer).carrying(position, memory, Some(op)));
            }
            _ if fields.has(FETCHES) && len > MOST_FETCHED => return Err(Malformed("it fetches too much at once")),
            _ => {
                let mut previous = Vec::new();
                if fields.has(FETCHES) {
                    previous = services.buffers.take(len).map_err(Rejection::NoMemory)?;
                    previous.resize(len, 0);
                }
                let ((action, scalar), operand) = (fields.update()?, RawBuf::of(data));
                let update = Update { action, scalar, operand, previous: RawBuf::of_mut(&mut previous) };
                if update.check().is_err() || update.len() != len {
                    return Err(Malformed("an update that does not suit its elements"));
                }
                // SAFETY: as for a put; shared memory is padded to whole words, and the other buffers are our own.
                unsafe { Update::<Data>::from(update).apply(&memory, exposed.shared_guard()) };
                if fields.has(FETCHES) {
                    services.post_entry(peer, self.reply(peer).owning(position, previous));
                }
            }
        }
        Ok(())
    }
}
