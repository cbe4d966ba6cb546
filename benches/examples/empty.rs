//! A job that only starts and shuts down, for timing that.

fn main() -> nemra::Result<()> {
    nemra::init()?.shutdown()
}
