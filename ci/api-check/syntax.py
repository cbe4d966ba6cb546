"""Writes types and bounds much as Rust does, but in a form that does not depend on where they are defined."""

import re
from collections.abc import Callable, Iterable

from crates import Json


def listed(parts: Iterable[str], before: str, after: str = "") -> str:
    text = ", ".join(parts)
    return f"{before}{text}{after}" if text else ""


def parameter(name: str | None) -> str:
    """Marks the name of a generic parameter or a lifetime for `numbered`."""
    if name in (None, "'_"):
        return "'_"
    return name if name in ("'static", "Self") else f"\0{name}\0"


def numbered(text: str) -> str:
    """Numbers the marked names in their order, since renaming them breaks no program."""
    numbers: dict[str, int] = {}

    def number(match: re.Match[str]) -> str:
        return ("'l" if match[1].startswith("'") else "T") + str(numbers.setdefault(match[1], len(numbers)))

    return re.sub("\0(.*?)\0", number, text)


class Syntax:
    def __init__(self, name_of: Callable[[int], str]) -> None:
        self.name_of = name_of

    def path(self, path: Json) -> str:
        return self.name_of(path["id"]) + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        match arguments:
            case None:
                return ""
            case {"parenthesized": call}:
                return self.call(call["inputs"], call["output"])
            case {"angle_bracketed": {"args": plain, "constraints": constraints}}:
                bindings = [f"{each['name']} = {self.type(each['binding'])}" for each in constraints]
                return listed([*map(self.type, plain), *bindings], "<", ">")
        raise ValueError(f"rustdoc has a new form of arguments: {arguments}")

    def call(self, inputs: list[Json], output: Json) -> str:
        return f"({', '.join(map(self.type, inputs))})" + (f" -> {self.type(output)}" if output else "")

    def signature(self, signature: Json) -> str:
        inputs = signature["inputs"]
        method = "method" if inputs and inputs[0][0] == "self" else ""
        return method + self.call([kind for _, kind in inputs], signature["output"])

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(sorted(map(self.type, bounds)))

    def type(self, node: Json) -> str:
        """A type, a bound or a generic argument."""
        match node:
            case {"primitive": name}:
                return str(name)
            case {"generic": name} | {"lifetime": name} | {"outlives": name} | {"param": name}:
                return parameter(name)
            case {"type": inner} | {"equality": inner}:
                return self.type(inner)
            case {"const": constant} | {"constant": constant}:
                return str(constant["expr"])
            case {"resolved_path": path}:
                return self.path(path)
            case {"tuple": parts}:
                return f"({', '.join(map(self.type, parts))})"
            case {"slice": element}:
                return f"[{self.type(element)}]"
            case {"array": array}:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case {"borrowed_ref": to}:
                return f"&{parameter(to['lifetime'])} {'mut ' * to['is_mutable']}{self.type(to['type'])}"
            case {"raw_pointer": to}:
                return f"*{'mut' if to['is_mutable'] else 'const'} {self.type(to['type'])}"
            case {"impl_trait": bounds} | {"constraint": bounds}:
                return f"impl {self.bounds(bounds)}"
            case {"dyn_trait": {"traits": traits, "lifetime": lifetime}}:
                return f"dyn {' + '.join(sorted(self.path(each['trait']) for each in traits))} + {parameter(lifetime)}"
            case {"trait_bound": bound}:
                return ("?" if bound["modifier"] == "maybe" else "") + self.path(bound["trait"])
            case {"use": captures}:
                return f"use<{', '.join(map(self.type, captures))}>"
            case {"qualified_path": path}:
                return f"{self.type(path['self_type'])}::{path['name']}{self.arguments(path['args'])}"
            case {"function_pointer": {"header": header, "sig": signature}}:
                return f"{'unsafe ' * header['is_unsafe']}{header['abi']} fn{self.signature(signature)}"
        raise ValueError(f"rustdoc has a new form of type: {node}")

    def generics(self, generics: Json) -> str:
        """The parameters, and then their bounds, wherever those were written."""
        names: list[str] = []
        bounds: list[str] = []
        for each in generics["params"]:
            name = parameter(each["name"])
            match each["kind"]:
                case {"type": {"is_synthetic": True}}:
                    continue  # The signature shows it, as `impl Trait`.
                case {"type": kind}:
                    bounds += [f"{name}: {self.type(bound)}" for bound in kind["bounds"]]
                    name += f" = {self.type(kind['default'])}" if kind["default"] else ""
                case {"lifetime": kind}:
                    bounds += [f"{name}: {parameter(other)}" for other in kind["outlives"]]
                case {"const": kind}:
                    name += f": {self.type(kind['type'])}"
            names.append(name)
        for predicate in generics["where_predicates"]:
            match predicate:
                case {"bound_predicate": on}:
                    bounds += [f"{self.type(on['type'])}: {self.type(bound)}" for bound in on["bounds"]]
                case {"lifetime_predicate": on}:
                    bounds += [f"{parameter(on['lifetime'])}: {parameter(other)}" for other in on["outlives"]]
        return listed(names, "<", ">") + listed(sorted(bounds), " where [", "]")
