"""Lists what a crate promises its users, one line each. A compatible change only adds lines."""

from collections.abc import Iterator

from crates import Crates, Item, Json, Key, key_of
from syntax import Syntax, numbered

# Stands for a type or trait of the workspace that users cannot name. Its real name may change.
PRIVATE = "{private}"
UNSTABLE_AUTO_TRAITS = ("Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone")


class Promises:
    def __init__(self, crates: Crates, exports: dict[str, Key]) -> None:
        self.crates = crates
        self.exports = exports
        # The shortest of an item's paths is its name.
        self.names = {exports[path]: path for path in sorted(exports, key=lambda path: (len(path), path), reverse=True)}

    def lines(self) -> set[str]:
        lines = [line for path, key in self.exports.items() for line in self.export(path, key)]
        lines += [line for item in self.crates.items if item.kind == "impl" for line in self.impl(item)]
        return set(map(numbered, lines))

    def name(self, key: Key) -> str:
        if key in self.names:
            return self.names[key]
        return PRIVATE if self.crates.is_ours(key) else f"{key[1]}::{key[-1]}"

    def syntax(self, item: Item) -> Syntax:
        return Syntax(lambda item_id: self.name(key_of(item.crate, item_id)))

    def export(self, path: str, key: Key) -> Iterator[str]:
        if key in self.crates.definitions:
            yield from self.item(path, self.crates.definitions[key])
        else:
            yield f"{path} is {key[1]}::{key[-1]}"

    def item(self, path: str, item: Item) -> Iterator[str]:
        syntax, inner = self.syntax(item), item.inner
        head = f"{item.kind} {path}" + (syntax.generics(inner["generics"]) if "generics" in inner else "")
        match item.kind:
            case "function":
                yield f"{'async ' * inner['header']['is_async']}{head} {syntax.signature(inner['sig'])}"
                if inner["header"]["is_const"]:
                    yield f"{path} is const"
                if not inner["header"]["is_unsafe"]:
                    yield f"{path} is safe"
            case "struct" | "variant":
                yield head
                yield from self.fields(path, item)
            case "enum":
                yield head
                yield from self.variants(path, item)
            case "trait":
                yield "unsafe " * inner["is_unsafe"] + head
                yield from self.trait(path, item)
            case _:
                yield head + (f": {syntax.type(inner['type'])}" if inner.get("type") else "")

    def fields(self, path: str, item: Item) -> Iterator[str]:
        match item.inner["kind"]:
            case {"tuple": ids}:
                has_hidden = None in ids
            case {"plain": named} | {"struct": named}:
                ids, has_hidden = named["fields"], named["has_stripped_fields"]
            case _:
                ids, has_hidden = [], False
        fields = [field for field in item.children(ids) if field.is_public]
        for field in fields:
            yield f"field {path}.{field.name}: {self.syntax(item).type(field.inner)}"
        if len(fields) == len(ids) and not has_hidden and "non_exhaustive" not in item.json["attrs"]:
            yield f"{path} has only the fields {sorted(field.name for field in fields)}"

    def variants(self, path: str, item: Item) -> Iterator[str]:
        variants = item.children(item.inner["variants"])
        for variant in variants:
            yield from self.item(f"{path}::{variant.name}", variant)
        if not item.inner["has_stripped_variants"] and "non_exhaustive" not in item.json["attrs"]:
            yield f"{path} has only the variants {sorted(variant.name for variant in variants)}"

    def trait(self, path: str, item: Item) -> Iterator[str]:
        members = item.children(item.inner["items"])
        for member in members:
            yield from self.item(f"{path}::{member.name}", member)
            for bound in member.inner.get("bounds", []):
                yield f"{path}::{member.name}: {self.syntax(item).type(bound)}"
        supertraits = sorted(map(self.syntax(item).type, item.inner["bounds"]))
        yield from (f"{path}: {bound}" for bound in supertraits if PRIVATE not in bound)
        if item.inner["is_dyn_compatible"]:
            yield f"dyn {path}"
        if not self.is_sealed(item):
            required = sorted(member.name for member in members if is_required(member))
            yield f"implementing {path} takes only {required} and {supertraits}"

    def is_sealed(self, trait: Item) -> bool:
        definitions = self.crates.definitions
        return any(
            self.name(key) == PRIVATE or (key in definitions and self.is_sealed(definitions[key]))
            for key in traits_in(trait.crate, trait.inner["bounds"])
        )

    def impl(self, item: Item) -> Iterator[str]:
        syntax, inner = self.syntax(item), item.inner
        if inner["blanket_impl"] or inner["is_negative"]:
            return
        subject = (f"{syntax.path(inner['trait'])} for " if inner["trait"] else "") + syntax.type(inner["for"])
        if PRIVATE in subject or any(f"::{name} for " in subject for name in UNSTABLE_AUTO_TRAITS):
            return
        head = f"impl {subject} {syntax.generics(inner['generics'])}".rstrip()
        if inner["trait"]:
            yield head
            yield from (f"{head} admits {name}" for name in self.admitted(item))
        for member in item.children(inner["items"]):
            # A trait fixes the signatures of its methods itself.
            if member.is_public and (not inner["trait"] or member.kind == "assoc_type"):
                yield from self.item(f"<{head}>::{member.name}", member)

    def admitted(self, impl: Item) -> Iterator[str]:
        """The types that meet an impl's private bounds, as `f32` does in `impl<T: sealed::Number>`."""
        for key in traits_in(impl.crate, impl.inner["generics"]):
            if self.name(key) == PRIVATE and (trait := self.crates.definitions.get(key)):
                implementations = trait.children(trait.inner["implementations"])
                names = (self.syntax(each).type(each.inner["for"]) for each in implementations)
                yield from (name for name in names if PRIVATE not in name)


def is_required(member: Item) -> bool:
    default = {"function": "has_body", "assoc_type": "type", "assoc_const": "value"}[member.kind]
    return not member.inner[default]


def traits_in(crate: Json, node: Json) -> Iterator[Key]:
    """The traits of all bounds within `node`."""
    if isinstance(node, dict) and "trait_bound" in node:
        yield key_of(crate, node["trait_bound"]["trait"]["id"])
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from traits_in(crate, child)
