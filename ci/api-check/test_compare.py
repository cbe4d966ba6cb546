"""Changes a small crate that re-exports from two others, and checks the verdict on each change."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from compare import compare

KINDS = """
#[derive(Clone, Debug)] #[non_exhaustive] pub enum Kind { Lost, Full(u8) }
impl Kind { pub fn code(&self, base: u32) -> u32 { base } #[doc(hidden)] pub fn secret() {} }
"""
SOURCES = {
    "lower": f"mod kinds {{ {KINDS} }} pub use kinds::*; pub struct Internal; pub enum Side {{ Left, Right }}",
    "other": "",
    "top": """
        pub use lower::Kind; pub use lower::Side;
        pub struct Job { pub size: usize, id: u8 }
        impl Job { pub fn kind<T: Copy>(&self, _: T) -> Kind { todo!() } }
        impl From<Job> for Kind { fn from(_: Job) -> Kind { todo!() } }
        pub trait Open { fn needed(&self); }
        pub trait Visit { fn visit(&self); }
        mod sealed { pub trait Number {} impl Number for u8 {} impl Number for f32 {} }
        impl<N: sealed::Number> Open for N { fn needed(&self) {} }
    """,
}


def describe(folder: Path, sources: dict[str, str]) -> Path:
    folder.mkdir()
    environment = {**os.environ, "RUSTC_BOOTSTRAP": "1"}
    common = ["--edition=2024", "--crate-type=lib", "--cap-lints=allow", "-L."]
    for name, source in sources.items():
        (folder / f"{name}.rs").write_text(source)
        for command in (
            ["rustc", "--emit=metadata"],
            ["rustdoc", "-Zunstable-options", "--output-format=json", "--document-private-items", "-o."],
        ):
            subprocess.run([*command, *common, f"{name}.rs"], cwd=folder, env=environment, check=True, timeout=120)
        common.append(f"--extern={name}=lib{name}.rmeta")
    return folder


class Verdicts(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.old = describe(self.folder / "old", SOURCES)

    def broken(self, sources: dict[str, str]) -> str:
        self.assertNotEqual(sources, SOURCES)
        new = describe(Path(tempfile.mkdtemp(dir=self.folder)) / "new", sources)
        return "\n".join(compare("top", self.old, new)[1])

    def broken_by(self, old: str, new: str) -> str:
        return self.broken({name: source.replace(old, new) for name, source in SOURCES.items()})

    def test_a_removal_or_a_changed_signature_is_named(self) -> None:
        for old, new, named in [
            ("pub fn code", "fn code", "::code"),
            ("pub fn code", "#[doc(hidden)] pub fn code", "::code"),
            ("pub fn code", "pub unsafe fn code", "::code is safe"),
            ("u32) -> u32", "u64) -> u64", "::code"),
            ("Lost, ", "", "variant top::Kind::Lost"),
            ("Full(u8)", "Full(u16)", "top::Kind::Full.0"),
            ("Clone, Debug", "Debug", "Clone for top::Kind"),
            ("impl From<Job> for Kind", "impl Job", "From<top::Job> for top::Kind"),
            ("Left, Right", "Left, Right, Middle", "top::Side has only"),
            ("pub use lower::Side;", "", "enum top::Side"),
            ("pub size", "size", "top::Job.size"),
            ("id: u8", "id: *const u8", "Send for top::Job"),
            ("T: Copy", "T: Copy + Send", "::kind"),
            ("pub trait Visit {", "pub trait Visit { fn more() where Self: Sized;", "implementing top::Visit"),
            ("impl Number for f32 {}", "", "admits f32"),
        ]:
            with self.subTest(old=old, new=new):
                self.assertIn(named, self.broken_by(old, new))

    def test_additions_and_private_changes_pass(self) -> None:
        for old, new in [
            ("Lost, ", "Lost, Late, "),
            ("Clone, Debug", "Clone, Copy, Debug"),
            ("pub fn code", "pub fn more() {} pub const fn code"),
            ("pub use lower::Kind;", "pub use lower::{Kind, Kind as K, Internal};"),
            ("<T: Copy>(&self, _: T) -> Kind", "<U>(&self, renamed: U) -> Kind where U: Copy"),
            ("T: Copy", "T"),
            ("secret()", "renamed(_: u8)"),
            ("Internal", "Renamed"),
            ("Number", "Renamed"),
        ]:
            with self.subTest(old=old, new=new):
                self.assertEqual(self.broken_by(old, new), "")

    def test_a_type_may_move_to_another_crate(self) -> None:
        lower = SOURCES["lower"].replace(KINDS, "")
        for other, export in [(KINDS, "pub use other::Kind;"), (KINDS, "pub use other::*;"), ("", KINDS)]:
            top = SOURCES["top"].replace("pub use lower::Kind;", export)
            self.assertEqual(self.broken({"lower": lower, "other": other, "top": top}), "")


if __name__ == "__main__":
    unittest.main()
