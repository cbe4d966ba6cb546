//! Making datatypes, asking about them, and packing on the program's behalf.

mod arrays;
mod construct;
mod contents;
mod kinds;
mod packing;
mod query;
