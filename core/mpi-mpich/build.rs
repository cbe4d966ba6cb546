//! Gives the library the name that programs built for the MPICH ABI ask for.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.12");
    println!("cargo::rerun-if-changed=build.rs");
}
