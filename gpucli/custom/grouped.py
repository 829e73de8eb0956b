"""A user's operator, from `--op-file`, within each group."""

from collections.abc import Sequence

from gpucli.expr.query import Query
from gpucli.expr.tree import Value
from gpucli.passes.monoid import Carry, Monoid
from gpucli.scopes.groups.fold import GroupFold
from gpucli.types.elements import Array, DType


class UserFold(GroupFold):
    """Only the GPU can combine, so the initial value goes there as the `carry`."""

    def __init__(self, label: str, key: Value, query: Query, monoid: Monoid, item: DType, initial: Carry) -> None:
        """`item` is the user's Item as it is written."""
        super().__init__(label, key, query)
        self._monoid, self._item, self.carry = monoid, item, initial

    def monoid(self) -> Monoid:
        return self._monoid

    @property
    def own_fields(self) -> list[tuple[str, DType]]:
        return [("value", self._item)]

    def own_columns(self, states: Array) -> Sequence[Array]:
        return [states.astype(self._item)]

    def states_of(self, values: Sequence[Array], starts: Array) -> Array:
        raise AssertionError("a user's operator has no NumPy twin")

    def merged(self, states: Array, starts: Array) -> Array:
        raise AssertionError("a user's operator has no NumPy twin")
