//! Puts, gets and atomic updates.

use nemra::raw::Action;

use crate::argument::{Arg, Buffer, Int, Out, Peer};
use crate::constants::ErrorClass::{MPI_ERR_OP, MPI_ERR_TYPE};
use crate::constants::PredefinedOp::MPI_NO_OP;
use crate::data::{Buffers, Data, Region};
use crate::datatype::{Class, Datatypes};
use crate::error::Result;
use crate::handle::{Handle, OpHandle, RequestHandle, TypeHandle, WindowHandle};
use crate::library::Library;
use crate::request::FINISHED;
use crate::window::{Target, Verb};

/// The operand of `op`. With `MPI_NO_OP`, its arguments mean nothing.
#[inline(always)]
fn operand(op: Arg<OpHandle>, region: Region) -> Option<Region> {
    (op.value() != Handle::Predefined(MPI_NO_OP)).then_some(region)
}

/// The buffers of an update that fetches.
#[inline(always)]
fn fetching(operand: Option<Region>, result: Region, types: &Datatypes) -> Result<Buffers> {
    let result = result.data(types)?;
    let Some(operand) = operand else { return Ok(Buffers::new(Data::NONE, result)) };
    let input = operand.data(types)?;
    // The standard forbids fetching into the operand, but programs do it.
    let input = if input.len > 0 && input.start == result.start { operand.copy(types)? } else { input };
    Ok(Buffers::new(input, result))
}

/// Defines each access with and without a request. Its last argument is the window, and its body gives its verb, its
/// buffers and its target.
macro_rules! accesses {
    ($($plain:ident $requested:ident($($arg:ident: $type:ty),* $(,)?) |$types:ident| $body:block)*) => {
        impl Library {$(
            #[inline(always)]
            pub fn $plain(&self, $($arg: $type,)* win: Arg<WindowHandle>) -> Result<()> {
                let $types = &self.types;
                self.access(win, $body, None)
            }

            pub fn $requested(
                &self, $($arg: $type,)* win: Arg<WindowHandle>, request: Out<RequestHandle>,
            ) -> Result<()> {
                let $types = &self.types;
                self.access(win, $body, Some(request))
            }
        )*}
    };
}

accesses! {
    put rput(
        origin_addr: Arg<Buffer>, origin_count: Int, origin_datatype: Arg<TypeHandle>, rank: Arg<Peer>, disp: Int,
        count: Int, datatype: Arg<TypeHandle>,
    ) |types| {
        let data = Region::new(origin_addr, origin_count, origin_datatype).data(types)?;
        (Verb::Put, Buffers::new(data, Data::NONE), Target { rank, disp, count, datatype })
    }

    get rget(
        origin_addr: Arg<Buffer>, origin_count: Int, origin_datatype: Arg<TypeHandle>, rank: Arg<Peer>, disp: Int,
        count: Int, datatype: Arg<TypeHandle>,
    ) |types| {
        let data = Region::new(origin_addr, origin_count, origin_datatype).data(types)?;
        (Verb::Get, Buffers::new(Data::NONE, data), Target { rank, disp, count, datatype })
    }

    accumulate raccumulate(
        origin_addr: Arg<Buffer>, origin_count: Int, origin_datatype: Arg<TypeHandle>, rank: Arg<Peer>, disp: Int,
        count: Int, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |types| {
        let origin = operand(op, Region::new(origin_addr, origin_count, origin_datatype));
        let origin = origin.ok_or_else(|| op.error(MPI_ERR_OP, "can be MPI_NO_OP only in a call that fetches"))?;
        let target = Target { rank, disp, count, datatype };
        (Verb::updating(op, target, types)?, Buffers::new(origin.data(types)?, Data::NONE), target)
    }

    get_accumulate rget_accumulate(
        origin_addr: Arg<Buffer>, origin_count: Int, origin_datatype: Arg<TypeHandle>, result_addr: Arg<Buffer>,
        result_count: Int, result_datatype: Arg<TypeHandle>, rank: Arg<Peer>, disp: Int, count: Int,
        datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |types| {
        let origin = operand(op, Region::new(origin_addr, origin_count, origin_datatype));
        let buffers = fetching(origin, Region::new(result_addr, result_count, result_datatype), types)?;
        let target = Target { rank, disp, count, datatype };
        (Verb::updating(op, target, types)?, buffers, target)
    }
}

impl Library {
    #[inline]
    pub fn fetch_and_op(
        &self,
        origin_addr: Arg<Buffer>,
        result_addr: Arg<Buffer>,
        datatype: Arg<TypeHandle>,
        rank: Arg<Peer>,
        disp: Int,
        op: Arg<OpHandle>,
        win: Arg<WindowHandle>,
    ) -> Result<()> {
        let one = datatype.holding(1);
        self.get_accumulate(origin_addr, one, datatype, result_addr, one, datatype, rank, disp, one, datatype, op, win)
    }

    #[inline]
    pub fn compare_and_swap(
        &self,
        origin_addr: Arg<Buffer>,
        compare_addr: Arg<Buffer>,
        result_addr: Arg<Buffer>,
        datatype: Arg<TypeHandle>,
        rank: Arg<Peer>,
        disp: Int,
        win: Arg<WindowHandle>,
    ) -> Result<()> {
        let is_integer = |class| matches!(class, Class::Signed | Class::Unsigned | Class::Logical | Class::Byte);
        let scalar = datatype.predefined().filter(|name| is_integer(name.class())).and_then(|name| name.scalar());
        let scalar = scalar.ok_or_else(|| datatype.error(MPI_ERR_TYPE, "is no integer, logical or byte"))?;
        let (count, mut expected) = (datatype.holding(1), [0; 8]);
        expected[..scalar.size()].copy_from_slice(compare_addr.bytes(scalar.size())?);
        let [origin, result] = [origin_addr, result_addr].map(|buffer| Region::new(buffer, count, datatype));
        let (verb, buffers) =
            (Verb::Update(Action::CompareAndSwap(expected), scalar), fetching(Some(origin), result, &self.types)?);
        self.access(win, (verb, buffers, Target { rank, disp, count, datatype }), None)
    }

    #[inline(always)]
    fn access(
        &self,
        win: Arg<WindowHandle>,
        (verb, buffers, target): (Verb, Buffers, Target),
        request: Option<Out<RequestHandle>>,
    ) -> Result<()> {
        let window = self.window(&win)?;
        let Some(request) = request else { return window.access(verb, buffers, target, &self.types, false).map(drop) };
        request.set_with(|| {
            let unfinished = window.access(verb, buffers, target, &self.types, true)?;
            Ok(unfinished.map_or(FINISHED, |unfinished| self.requests.insert(unfinished)))
        })
    }
}
