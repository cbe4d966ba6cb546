//! Collectives. Each is described once, and that description serves its three forms.

/// Defines the blocking, nonblocking and persistent form of each collective. Its last argument is the communicator,
/// and its body gets a [`Call`](form::Call).
macro_rules! collectives {
    ($($blocking:ident $nonblocking:ident $init:ident($($arg:ident: $type:ty),* $(,)?) |$call:ident| $body:block)*) => {
        impl Library {$(
            #[inline(always)]
            pub fn $blocking(&'static self, $($arg: $type,)* comm: Arg<CommHandle>) -> Result<()> {
                Call::make(self, comm, Form::Blocking, #[inline(always)] |$call| $body)
            }

            #[inline]
            pub fn $nonblocking(
                &'static self, $($arg: $type,)* comm: Arg<CommHandle>, request: Out<RequestHandle>,
            ) -> Result<()> {
                Call::make(self, comm, Form::Nonblocking(request), #[inline(always)] |$call| $body)
            }

            pub fn $init(
                &'static self, $($arg: $type,)* comm: Arg<CommHandle>, info: Arg<InfoHandle>,
                request: Out<RequestHandle>,
            ) -> Result<()> {
                Call::make(self, comm, Form::Persistent(request), |$call| self.hints(info).and_then(|_| $body))
            }
        )*}
    };
}

mod division;
mod form;
mod movement;
mod neighbourhood;
mod reductions;
