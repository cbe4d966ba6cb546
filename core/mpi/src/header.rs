//! Generates `include/mpi.h` from the library's own definitions.

use std::fmt::Write;
use std::mem::offset_of;

use crate::abi::*;
use crate::*;

/// An exported function, with its types as Rust spells them.
pub(crate) struct Prototype {
    pub(crate) name: &'static str,
    pub(crate) returns: &'static str,
    pub(crate) arguments: &'static [(&'static str, &'static str)],
}

const SECTIONS: &[(&str, &[Prototype])] = &[
    ("The environment", environment::PROTOTYPES),
    ("Memory", memory::PROTOTYPES),
    ("Errors", error::PROTOTYPES),
    ("Error handlers", errhandler::PROTOTYPES),
    ("Sends and receives", messages::PROTOTYPES),
    ("Buffered sends", buffered::PROTOTYPES),
    ("Probes", probe::PROTOTYPES),
    ("Requests", request::PROTOTYPES),
    ("Waiting and testing", request::wait::PROTOTYPES),
    ("Statuses", status::PROTOTYPES),
    ("Making datatypes", datatype::construct::PROTOTYPES),
    ("Datatypes of arrays", datatype::arrays::PROTOTYPES),
    ("Using datatypes", datatype::query::PROTOTYPES),
    ("Operations", op::PROTOTYPES),
    ("Collectives that move data", collective::movement::PROTOTYPES),
    ("Collectives that combine data", collective::reductions::PROTOTYPES),
    ("Groups", group::PROTOTYPES),
    ("Communicators", comm::PROTOTYPES),
    ("Topologies", topology::PROTOTYPES),
    ("Attributes and names", attribute::PROTOTYPES),
    ("Info objects", info::PROTOTYPES),
    ("Windows", window::PROTOTYPES),
    ("Synchronising windows", window::epochs::PROTOTYPES),
    ("Remote memory access", window::access::PROTOTYPES),
];

const OPENING: &str = "\
/* nemra's MPI library, with the MPICH ABI.
 * Generated from the library's definitions by `make header`: do not edit. */
#ifndef NEMRA_MPI_H
#define NEMRA_MPI_H

#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {
#endif

/* Declares a function under its own name and the profiling one. */
#define NEMRA_MPI(type, name, arguments) type name arguments; type P##name arguments

";

const CLOSING: &str = "
/* Others */
NEMRA_MPI(int, MPI_Pcontrol, (const int level, ...));
NEMRA_MPI(MPI_Aint, MPI_Aint_add, (MPI_Aint base, MPI_Aint displacement));
NEMRA_MPI(MPI_Aint, MPI_Aint_diff, (MPI_Aint first, MPI_Aint second));
MPI_Copy_function MPIR_Dup_fn;

#undef NEMRA_MPI

#ifdef __cplusplus
}
#endif

#endif
";

fn declaration(name: &str, rust: &str) -> String {
    let rust = rust.replace(char::is_whitespace, "").replace("c_char", "char");
    if let Some(pointee) = rust.strip_prefix("*mut") {
        let array = pointee.strip_prefix("[int;").map(|len| format!("int {name}[][{len}"));
        array.unwrap_or_else(|| declaration(&format!("*{name}"), pointee))
    } else if let Some(pointee) = rust.strip_prefix("*const") {
        format!("const {pointee} *{name}")
    } else if let Some(function) = rust.strip_prefix("Option<") {
        format!("{} *{name}", function.trim_end_matches('>'))
    } else {
        format!("{rust} {name}")
    }
}

fn generate() -> Result<String, std::fmt::Error> {
    let mut text = OPENING.to_owned();
    for (name, pattern) in TYPES {
        writeln!(text, "typedef {};", pattern.replace('@', name))?;
    }
    macro_rules! fields {
        ($($field:ident)*) => { [$((offset_of!(MPI_Status, $field), stringify!($field))),*] };
    }
    let mut fields = fields!(count_lo count_hi_and_cancelled MPI_SOURCE MPI_TAG MPI_ERROR);
    assert_eq!(size_of::<MPI_Status>(), fields.len() * size_of::<int>());
    fields.sort_unstable();
    writeln!(text, "\ntypedef struct MPI_Status {{ int {}; }} MPI_Status;\n", fields.map(|field| field.1).join(", "))?;

    let datatypes = datatype::predefined::ALL.iter().map(|&(handle, name, _)| ("MPI_Datatype", name, handle));
    for (kind, name, value) in CONSTANTS.iter().copied().chain(datatypes) {
        match kind {
            "int" if value < 0 => writeln!(text, "#define {name} ({value})"),
            "int" => writeln!(text, "#define {name} {value}"),
            _ => writeln!(text, "#define {name} (({kind}){value:#010x})"),
        }?;
    }
    writeln!(text, "#define MPI_BOTTOM ((void *)0)\n#define MPI_IN_PLACE ((void *){})", MPI_IN_PLACE as isize)?;
    for name in ["STATUS", "STATUSES"] {
        writeln!(text, "#define MPI_{name}_IGNORE ((MPI_Status *){})", MPI_STATUS_IGNORE.addr())?;
    }
    for kind in ["", "COMM_", "TYPE_", "WIN_"] {
        writeln!(text, "#define MPI_{kind}NULL_COPY_FN ((MPI_Copy_function *)0)")?;
        writeln!(text, "#define MPI_{kind}NULL_DELETE_FN ((MPI_Delete_function *)0)")?;
        writeln!(text, "#define MPI_{kind}DUP_FN MPIR_Dup_fn")?;
    }
    for kind in ["Comm", "Errhandler", "Group", "Info", "Message", "Op", "Request", "Type", "Win"] {
        writeln!(
            text,
            "#define MPI_{kind}_c2f(handle) ((int)(handle))\n#define MPI_{kind}_f2c(handle) ((int)(handle))"
        )?;
    }

    for (title, prototypes) in SECTIONS {
        writeln!(text, "\n/* {title} */")?;
        for Prototype { name, returns, arguments } in *prototypes {
            let list: Vec<_> =
                arguments.iter().map(|(name, rust)| declaration(name.trim_start_matches('_'), rust)).collect();
            let list = if list.is_empty() { "void".to_owned() } else { list.join(", ") };
            writeln!(text, "NEMRA_MPI({}, {name}, ({list}));", if *returns == "f64" { "double" } else { "int" })?;
        }
    }
    Ok(text + CLOSING)
}

#[test]
fn the_header_is_what_the_definitions_generate() {
    let (path, text) = (concat!(env!("CARGO_MANIFEST_DIR"), "/include/mpi.h"), generate().unwrap());
    if std::env::var_os("WRITE_MPI_HEADER").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "include/mpi.h is out of date; run `make header`");
}
