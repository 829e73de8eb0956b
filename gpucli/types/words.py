"""The codes that stand for a table's text on a device."""

from collections.abc import Iterable


class Words:
    """Each of its texts has a code, in the order of their UTF-8 bytes. Any other text, or a null, has the next code."""

    def __init__(self, texts: Iterable[bytes] = ()) -> None:
        self.codes = {text: code for code, text in enumerate(sorted(set(texts)))}
        self.other = len(self.codes)
        self.digest = hash(tuple(self.codes))  # Within one process.

    @property
    def type_name(self) -> str:
        """The narrowest that holds every code."""
        return next(f"u{bits}" for bits in (8, 16, 32) if self.other < 1 << bits)

    def code_of(self, text: str) -> int:
        return self.codes.get(as_bytes(text), self.other)

    def text_of(self, code: int) -> str | None:
        """For a message. It takes a search."""
        return next((text.decode(errors="backslashreplace") for text, own in self.codes.items() if own == code), None)


NO_WORDS = Words()


def as_bytes(text: str) -> bytes:
    """Of text from the command line, which need not have been UTF-8."""
    return text.encode(errors="surrogateescape")
