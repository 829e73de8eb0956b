"""What writes an output form that is more than a header and the items."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpucli.io.source import Source
from gpucli.io.write.destination import DestinationWriter
from gpucli.types.results import ArrayResult

if TYPE_CHECKING:
    from gpucli.io.rows.result_table import ResultTable


class Encoder(ABC):
    metadata: Mapping[str, str] = {}  # For a form that holds text about itself.
    takes_tables = False

    def check_names(self, names: Sequence[str]) -> None:  # noqa: B027 (most forms take any)
        pass

    def check_array(self, array: ArrayResult) -> None:  # noqa: B027
        """Refuses, before the work, a type or number of axes that the form cannot hold."""

    @abstractmethod
    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        """`file` may not be able to seek. Only archives get more than one array."""

    def write_table(self, table: "ResultTable", file: DestinationWriter) -> None:
        """In place of `write`, if it `takes_tables`."""
        raise NotImplementedError
