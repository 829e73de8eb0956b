"""Sets beside the two sides of `compare` whether their text is the same, and any decimals that no f64 holds."""

from collections.abc import Sequence

from gpucli.expr.schema import SAME_TEXT
from gpucli.expr.tree import FIRST_FURTHER
from gpucli.inputs.opened import Input
from gpucli.io.source import Source
from gpucli.io.tables import BOOLS, Table
from gpucli.io.texts import FixedTexts, SameText, TextPair, Texts
from gpucli.types.layout import Field


def with_text_compared(input: Input, fields: Sequence[tuple[Field, Field]]) -> Input:
    """Each pair has a field of the input, and one of the first array beside it."""
    source = input.source
    sides = source, source.column(FIRST_FURTHER)
    if not (fields := [pair for pair in fields if any(map(_needs_the_host, sides, pair))]):
        return input
    # Records are read twice at once: for their numbers, and for their text.
    source = source.with_random_access() if source.layout.is_record else source.rereadable()
    other = source.column(FIRST_FURTHER)
    pairs = [TextPair(ours.name, _texts(source, ours), _texts(other, theirs)) for ours, theirs in fields]
    verdicts = Source(SameText(pairs, source.length), 0, BOOLS, source.shape)
    return input._replace(source=source.with_further(SAME_TEXT, verdicts))


def _needs_the_host(source: Source, field: Field) -> bool:
    return field.is_text or (isinstance(source.storage, Table) and source.storage.is_rounded(field))


def _texts(source: Source, field: Field) -> Texts:
    if isinstance(source.storage, Table):
        return source.storage.texts(field)
    return source.storage if isinstance(source.storage, Texts) else FixedTexts(source, field)
