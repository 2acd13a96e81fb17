"""What the planner answers with."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Annotated

from msgspec import Meta, Struct

from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import MAX_SPLIT_K
from hilt.planner.steps import Step

Count = Annotated[int, Meta(ge=1, le=MAX_SPLIT_K)]


class Choice(Struct, frozen=True, forbid_unknown_fields=True):
    """All that is open about a recipe. The rest follows from the problem."""

    operation: str
    swapped: bool = False  # it computes the transpose of D
    slices: Count = 1  # of K, for a parallel split
    pieces: Count | None = None  # of K, for a serial one; with None the schedule decides


class Recipe(Struct, frozen=True, eq=False):
    """One way to compute a problem, built around one operation."""

    operation: Operation
    choice: Choice
    microseconds: float = math.inf  # measured by `tune`, or else estimated; infinite with no cost
    workspace: int = 0  # in bytes, under the handle's limit
    temporary: int = 0  # in bytes, outside the limit: for an aliased D, and for lazily negated operands
    tuned: bool = False
    is_variant: bool = False  # it splits K in a way that only tuning tries
    pieces: int = 1  # panels, and batches that one launch cannot take together
    piece: tuple[Step, ...] = ()  # the steps of the first
    steps: Callable[[], Iterator[Step]] = lambda: iter(())

    @property
    def main(self) -> Step:
        return next(step for step in self.piece if step.operation is self.operation)

    @property
    def outline(self) -> str:
        """Such as `pack a, multiply`."""
        after = False
        parts = ["swap operands"] if self.choice.swapped else []
        for step in self.piece:
            source = step.problem.a
            if step.operation is self.operation:
                after = True
                cut = step.problem.cut
                split = f" with k in {cut.pieces} pieces" + " in the last wave" * (cut.whole > 0) if cut else ""
                parts.append("multiply" + f" {self.choice.slices} slices of k" * step.problem.sliced + split)
            elif step.operation.kind in ("reduce", "count"):
                parts.append(step.operation.kind)
            elif step.operation.kind != "pack":
                parts.append(
                    "redo what is flagged" if after else f"{'measure' if step.measuring else 'split'} {source.buffer}"
                )
            elif step.is_gated:
                parts.append(f"pack {source.buffer} if flagged")
            else:
                parts.append("unpack d" if after else f"pack {source.buffer}" if all(source.shape) else "zero")
        text = ", ".join(parts or ["multiply"])
        return text + f", in {self.pieces} pieces" * (self.pieces > 1) + ", through a temporary" * (self.temporary > 0)

    def __repr__(self) -> str:
        estimate = f"{self.microseconds:.1f} us" if math.isfinite(self.microseconds) else "no estimate"
        estimate += ", tuned" * self.tuned
        return f"{self.operation.name}: {estimate}; {self.outline}" + f"; {self.workspace} bytes" * (self.workspace > 0)


class Explanation(Struct, frozen=True):
    device: str
    recipes: tuple[Recipe, ...]  # best first
    rejections: dict[str, str]  # why each other operation was passed over, by its name

    def names_by_reason(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, reason in self.rejections.items():
            names[reason].append(name)
        return dict(names)

    def __repr__(self) -> str:
        lines = [f"On {self.device}:", *(f"{rank:3}. {recipe!r}" for rank, recipe in enumerate(self.recipes, 1))]
        for reason, names in self.names_by_reason().items():
            lines += [f"Passed over because {reason}:", f"     {', '.join(names)}"]
        return "\n".join(lines)
