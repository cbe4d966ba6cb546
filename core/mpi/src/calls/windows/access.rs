//! Puts, gets and atomic updates.

use nemra::raw::Action;

use crate::argument::{Arg, Buffer, Int, Out, Peer};
use crate::constants::ErrorClass::{MPI_ERR_OP, MPI_ERR_TYPE};
use crate::constants::PredefinedOp::MPI_NO_OP;
use crate::data::Region;
use crate::datatype::Class;
use crate::error::Result;
use crate::handle::{Handle, OpHandle, RequestHandle, TypeHandle, WindowHandle};
use crate::library::Library;
use crate::request::FINISHED;
use crate::window::{Call, Target, Verb};

/// The operand of `op`. With `MPI_NO_OP`, its arguments mean nothing.
#[inline(always)]
fn operand(op: Arg<OpHandle>, region: Region) -> Option<Region> {
    (op.value() != Handle::Predefined(MPI_NO_OP)).then_some(region)
}

/// Defines each access with and without a request. Its last argument is the window, and its body describes the call.
macro_rules! accesses {
    ($($plain:ident $requested:ident($($arg:ident: $type:ty),* $(,)?) |$types:pat_param| $body:block)*) => {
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
    ) |_| {
        let input = Some(Region::new(origin_addr, origin_count, origin_datatype));
        Call { verb: Verb::Put, input, output: None, target: Target { rank, disp, count, datatype } }
    }

    get rget(
        origin_addr: Arg<Buffer>, origin_count: Int, origin_datatype: Arg<TypeHandle>, rank: Arg<Peer>, disp: Int,
        count: Int, datatype: Arg<TypeHandle>,
    ) |_| {
        let output = Some(Region::new(origin_addr, origin_count, origin_datatype));
        Call { verb: Verb::Get, input: None, output, target: Target { rank, disp, count, datatype } }
    }

    accumulate raccumulate(
        origin_addr: Arg<Buffer>, origin_count: Int, origin_datatype: Arg<TypeHandle>, rank: Arg<Peer>, disp: Int,
        count: Int, datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |types| {
        let origin = operand(op, Region::new(origin_addr, origin_count, origin_datatype));
        let origin = origin.ok_or_else(|| op.error(MPI_ERR_OP, "can be MPI_NO_OP only in a call that fetches"))?;
        let target = Target { rank, disp, count, datatype };
        Call { verb: Verb::updating(op, target, types)?, input: Some(origin), output: None, target }
    }

    get_accumulate rget_accumulate(
        origin_addr: Arg<Buffer>, origin_count: Int, origin_datatype: Arg<TypeHandle>, result_addr: Arg<Buffer>,
        result_count: Int, result_datatype: Arg<TypeHandle>, rank: Arg<Peer>, disp: Int, count: Int,
        datatype: Arg<TypeHandle>, op: Arg<OpHandle>,
    ) |types| {
        let input = operand(op, Region::new(origin_addr, origin_count, origin_datatype));
        let output = Some(Region::new(result_addr, result_count, result_datatype));
        let target = Target { rank, disp, count, datatype };
        Call { verb: Verb::updating(op, target, types)?, input, output, target }
    }
}

impl Library {
    #[inline(always)]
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
        let [input, output] = [origin_addr, result_addr].map(|buffer| Some(Region::new(buffer, count, datatype)));
        let verb = Verb::Update(Action::CompareAndSwap(expected), scalar);
        self.access(win, Call { verb, input, output, target: Target { rank, disp, count, datatype } }, None)
    }

    #[inline(always)]
    fn access(&self, win: Arg<WindowHandle>, call: Call, request: Option<Out<RequestHandle>>) -> Result<()> {
        let window = self.window(&win)?;
        let Some(request) = request else { return window.access(call, &self.types, false).map(drop) };
        request.set_with(|| {
            let unfinished = window.access(call, &self.types, true)?;
            Ok(unfinished.map_or(FINISHED, |unfinished| self.requests.insert(unfinished)))
        })
    }
}
