"""Reads a manifest's YAML within its limits, and finds the line of any value in it."""

import bisect
import functools
from pathlib import Path
from typing import Any

import yaml

from hilt.errors import ManifestError
from hilt.manifest.spelling import KeyPath, folded

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_TEXT = 4096  # characters in one value


class Document:
    """Its errors do not name the file."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ManifestError(f"a manifest may be {MAX_BYTES} bytes at most")
        try:
            self._anchors = _scan(text)
            loader = _Loader(text)
            self._root = loader.get_single_node()
            self.data: Any = self._root and loader.construct_document(_without_repeats(self._root))
        except yaml.MarkedYAMLError as error:
            raise ManifestError(_syntax_error(error, text)) from None
        except yaml.YAMLError as error:
            raise ManifestError(f"it is not UTF-8 text: {' '.join(str(error).split())}") from None

    def line_of(self, path: KeyPath) -> int:
        """Of the value at the end of the path, or of the last on its way that the file has."""
        node = place = self._root
        for step in path:
            if found := _child(node, step):
                place, node = found
            else:
                break
        return 1 if place is None else place.start_mark.line + 1

    def keys_with_anchors(self) -> set[str]:
        """Those at the top whose value defines one."""
        before = functools.partial(bisect.bisect_left, self._anchors)
        pairs = self._root.value if self._root else ()
        return {key.value for key, value in pairs if before(value.start_mark.index) < before(value.end_mark.index)}


class _Loader(yaml.CSafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except ValueError, LookupError, AttributeError, TypeError:  # how PyYAML meets `2027-13-45` or `!!int x`
            raise ManifestError(f"line {node.start_mark.line + 1}: it is no valid {node.tag.split(':')[-1]}") from None


def _child(node: yaml.Node | None, step: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """Its key, or itself in a list, and its value. Merged keys come before a mapping's own."""
    if isinstance(node, yaml.MappingNode):
        return next((pair for pair in reversed(node.value) if folded(pair[0].value) == folded(step)), None)
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
        return node.value[step], node.value[step]
    return None


def _scan(text: bytes) -> list[int]:
    """Where the anchors are. Deep nesting would overflow libyaml's stack, and aliases can multiply without end."""
    total, anchors = 0, []
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    event: Any
    for event in yaml.parse(text, yaml.CSafeLoader):
        line, start, length = event.start_mark.line + 1, event.start_mark.index, len(getattr(event, "value", ""))
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise ManifestError(f"line {line}: the value of &{event.anchor} contains itself")
            total += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.NodeEvent):
            anchors += [start] * bool(event.anchor)
            open_collections += [(event.anchor, total)] * isinstance(event, yaml.CollectionStartEvent)
            total, sizes[event.anchor] = total + (length or 1), length or 1
        if length > MAX_TEXT:
            raise ManifestError(f"line {line}: a value may have {MAX_TEXT} characters at most")
        if len(open_collections) > MAX_DEPTH or total > MAX_BYTES:
            limits = f"{MAX_BYTES} bytes, nested {MAX_DEPTH} deep"
            raise ManifestError(f"line {line}: with aliases written out, a manifest may hold {limits}")
    return anchors


def _without_repeats(root: yaml.Node) -> yaml.Node:
    """Refuses a key that is given twice, where PyYAML would keep the last."""
    pending, seen = [root], set()
    while pending:  # before construction, which mixes merged keys in with a mapping's own
        if (node := pending.pop()) in seen or isinstance(node, yaml.ScalarNode):
            continue
        seen.add(node)
        is_mapping = isinstance(node, yaml.MappingNode)
        pending += [value for _, value in node.value] if is_mapping else node.value
        keys = set()
        for key, _ in node.value if is_mapping else ():
            if not isinstance(key, yaml.ScalarNode):
                raise ManifestError(f"line {key.start_mark.line + 1}: a key must be a word")
            if key.value in keys:
                raise ManifestError(f"line {key.start_mark.line + 1}: the key {key.value} is given twice")
            keys.add(key.value)
    return root


def _syntax_error(error: yaml.MarkedYAMLError, source: bytes) -> str:
    mark, start = error.problem_mark, error.context_mark
    text = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
    text += f"{error.problem} {error.context or ''}".strip()
    if mark and start and start.line != mark.line:
        text += f" that starts on line {start.line + 1}"
    # As Python writes it, so that a tab or a no-break space shows.
    line = b"".join(source.splitlines()[mark.line : mark.line + 1] if mark else ())[:80].decode(errors="replace")
    return text + f", in {line!r}" * bool(line) + "; indent with spaces, not tabs" * ("\t" in line)
