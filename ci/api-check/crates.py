"""Reads rustdoc's JSON for several crates, and follows re-exports from one into another."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = Any
# An item's kind and the path of its definition, which are the same in every crate that mentions it.
Key = tuple[str, ...]


@dataclass
class Item:
    crate: Json
    json: Json

    @property
    def kind(self) -> str:
        return str(next(iter(self.json["inner"])))

    @property
    def inner(self) -> Json:
        return self.json["inner"][self.kind]

    @property
    def name(self) -> str:
        return str(self.json["name"])

    @property
    def is_public(self) -> bool:
        # Variants, their fields and the items of traits have the visibility of their parent.
        return self.json["visibility"] in ("public", "default")

    def children(self, ids: list[int | None]) -> list["Item"]:
        """The items with these ids, without the hidden ones."""
        index = self.crate["index"]
        return [Item(self.crate, index[str(child)]) for child in ids if str(child) in index]


def key_of(crate: Json, item_id: int) -> Key:
    summary = crate["paths"].get(str(item_id))
    return (summary["kind"], *summary["path"]) if summary else ("unknown",)


class Crates:
    def __init__(self, folder: Path) -> None:
        self.by_name = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
        self.items = [
            Item(crate, item)
            for crate in self.by_name.values()
            for item in crate["index"].values()
            if item["crate_id"] == 0
        ]
        self.definitions = {key_of(item.crate, item.json["id"]): item for item in self.items}
        self.definitions.pop(("unknown",), None)

    def is_ours(self, key: Key) -> bool:
        return key == ("unknown",) or key[1] in self.by_name

    def exports(self, crate_name: str) -> dict[str, Key]:
        """Every path that a user of the crate can write, and what it names."""
        crate = self.by_name[crate_name]
        return dict(self._walk(Item(crate, crate["index"][str(crate["root"])]), crate_name))

    def _walk(self, module: Item, path: str) -> Iterator[tuple[str, Key]]:
        for item in module.children(module.inner["items"]):
            if item.json["visibility"] != "public":
                continue
            is_use = item.kind == "use"
            key = key_of(item.crate, item.inner["id"] if is_use else item.json["id"])
            definition = self.definitions.get(key)
            if self.is_ours(key) and not definition:
                continue  # It is hidden.
            inner_path = path
            if not (is_use and item.inner["is_glob"]):
                inner_path = f"{path}::{item.inner['name'] if is_use else item.name}"
                yield inner_path, key
            if definition and definition.kind == "module":
                yield from self._walk(definition, inner_path)
