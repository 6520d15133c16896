"""The matrix file as plain data, with the line of every key."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from imagekit.errors import BadInput
from imagekit.files import MIB, read_text
from imagekit.matrix.values import TypedFloat, TypedInt
from imagekit.matrix.variables import Variables

MAX_BYTES = MIB
MAX_VALUES = 100_000
MAX_TEXT = 8 * MIB
MAX_DEPTH = 40

KeyPath = tuple[str | int, ...]
_TAG = "tag:yaml.org,2002:"
_PASTED_SPACE = re.compile("[\u00a0\u2007\u202f]")
_INVISIBLE = re.compile("[\u200b\u2060]")


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[KeyPath, int] = {}
        self._variables = Variables(path.parent)
        self._values = self._characters = 0
        text = _INVISIBLE.sub("", _PASTED_SPACE.sub(" ", read_text(path, MAX_BYTES)))
        root = self._compose(re.sub(r"[ \t]*\t[ \t]*$", "", text, flags=re.MULTILINE) if "\t\n" in text else text)
        if not isinstance(root, MappingNode):
            raise BadInput(
                f"{path}:1: This is not a matrix: it needs the keys `version` and `images`.",
                "`imagekit init` writes one.",
            )
        self.data: dict[str, Any] = self._build(root, ())

    def where(self, keys: KeyPath) -> str:
        """`file:line: the.key`, at the line of the nearest key that the file holds."""
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
        return f"{self.path}:{self.line(keys)}" + (f": {name}" if name else "")

    def line(self, keys: KeyPath) -> int:
        return next((self.lines[keys[:end]] for end in range(len(keys), 0, -1) if keys[:end] in self.lines), 1)

    def error(self, keys: KeyPath, message: str) -> BadInput:
        return BadInput(f"{self.where(keys)}: {message}")

    @contextmanager
    def at(self, keys: KeyPath) -> Iterator[None]:
        """Report a ValueError as a fault of this key."""
        try:
            yield
        except ValueError as error:
            raise self.error(keys, str(error)) from error

    def _compose(self, text: str) -> Node | None:
        try:
            documents = [node for node in YAML(typ="safe", pure=True).compose_all(text) if node.value]
        except MarkedYAMLError as error:
            raise self._syntax_error(error, text.split("\n")) from error
        except (YAMLError, AssertionError, ValueError) as error:
            raise BadInput(f"{self.path}: This is not YAML text: {error}", "Save it as plain UTF-8.") from error
        except RecursionError as error:
            raise self.error((), f"Values nest deeper than the limit of {MAX_DEPTH}.") from error
        if len(documents) > 1:
            raise BadInput(f"{self.path}:{documents[1].start_mark.line}: A matrix is one document. Remove the `---`.")
        return documents[0] if documents else None

    def _syntax_error(self, error: MarkedYAMLError, lines: list[str]) -> BadInput:
        number = min((error.problem_mark or error.context_mark).line, len(lines) - 1)
        line = lines[number]
        if "\t" in line:
            hint = "YAML takes spaces here, not tabs."
        elif re.match(r"<{7}|={7}|>{7}", line) or any(other.startswith("<<<<<<<") for other in lines):
            hint = "The file holds a merge conflict. Resolve it."
        elif "${" in line or "*" in line or re.search(r"\w\[", line):
            hint = 'Put a value that starts with *, or that holds ${…} or [ inside brackets, in quotes: ["*"].'
        else:
            hint = "Check the indentation, brackets and quotes on this line and the one before."
        opened = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        return BadInput(f"{self.path}:{number + 1}: Not valid YAML: {error.problem}{opened}.", hint)

    def _count(self, node: Node, keys: KeyPath, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if depth > MAX_DEPTH:
            raise self.error(keys[:3], f"Values nest deeper than the limit of {MAX_DEPTH}. Does an alias hold itself?")
        if self._values > MAX_VALUES or self._characters > MAX_TEXT:
            raise self.error(
                keys[:3],
                f"With its aliases expanded, the matrix is over the limit of {MAX_VALUES:,} values"
                f" or {MAX_TEXT // MIB} MiB. Use globs and `sweep` instead.",
            )

    def _build(self, node: Node, keys: KeyPath) -> Any:
        self._count(node, keys, len(keys))
        if isinstance(node, SequenceNode):
            self.lines.update({(*keys, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [self._build(item, (*keys, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            mapping = {}
            for typed, (line, value) in self._pairs(node, keys, 0).items():
                self.lines[(*keys, typed)] = line
                with self.at((*keys, typed)):
                    key = self._variables.expand(typed, keys) if keys[-1:] in [("mounts",), ("copy",)] else typed
                mapping[key] = self._build(value, (*keys, typed))
            return mapping
        with self.at(keys):
            return self._scalar(node, keys)

    def _pairs(self, node: MappingNode, keys: KeyPath, depth: int) -> dict[str, tuple[int, Node]]:
        """A mapping's own keys, over those that `<<` merges in."""
        own: dict[str, tuple[int, Node]] = {}
        merged: dict[str, tuple[int, Node]] = {}
        for key, value in node.value:
            self._count(key, keys, depth)
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise BadInput(f"{self.path}:{line}: A key must be plain text. Put it in quotes.")
            if key.tag == _TAG + "merge":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(other, MappingNode):
                        raise BadInput(f"{self.path}:{line}: `<<` takes a mapping, such as `<<: *defaults`.")
                    merged = self._pairs(other, keys, depth + 1) | merged
            elif key.value in own:
                self.lines[(*keys, key.value)] = line
                first = own[key.value][0]
                raise self.error((*keys, key.value), f"Duplicate key; it is also on line {first}. Keep one of them.")
            else:
                own[key.value] = (line, value)
        return merged | own

    def _scalar(self, node: Node, keys: KeyPath) -> Any:
        text, kind = node.value, str(node.tag).removeprefix(_TAG)
        if kind == "null":
            return None
        if kind == "bool":
            return text.lower() in ("true", "yes", "on", "y")
        if kind in ("int", "float"):
            return _number(text, kind)
        if kind not in ("str", "timestamp", "value", "merge"):
            raise ValueError(f"The YAML tag {node.tag} is not supported. Remove it, or put the value in quotes.")
        return self._variables.expand(text, keys)


def _number(text: str, kind: str) -> TypedInt | TypedFloat | str:
    try:
        number = TypedInt(text) if kind == "int" else TypedFloat(text)
    except ValueError:
        return text
    number.text = text
    return number if abs(number) != float("inf") else text
