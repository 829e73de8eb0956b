"""Where a tree's value is null, by SQL's rules.

A column's null has an arbitrary number, and trees compute on that as on any other. A result that these rules call
present never depends on it, so only conditions need adding, and no kernel knows of nulls.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpucli.expr.tree import Apply, Condition, Constant, Junction, Load, Negation, Predicate, Value, Verdict, children


class Nulls(NamedTuple):
    is_present: Callable[[Load], Condition | None]  # None for a column without nulls.

    def presence(self, nodes: Iterable[Value | Condition]) -> tuple[Condition, ...]:
        """All of these hold where none of the nodes is null. There are none if no node can be."""
        return tuple(dict.fromkeys(condition for node in nodes for condition in self._presence(node)))

    def is_null(self, value: Value) -> Condition:
        present = self.presence([value])
        return Negation(all_of(present)) if present else Predicate("isnull", value)

    def is_true(self, condition: Condition) -> Condition:
        """It is never null itself."""
        return self._is(True, condition)

    def _presence(self, node: Value | Condition) -> tuple[Condition, ...]:
        match node:
            case Load():
                return tuple(filter(None, [self.is_present(node)]))
            case Junction(word, terms):
                of_each = [self._presence(term) for term in terms]
                of_all = tuple(dict.fromkeys(condition for each in of_each for condition in each))
                if word == "and" and set(of_all) <= set(terms):  # As `is_true` makes them.
                    return ()
                if all(each == of_all for each in of_each):
                    return of_all
                return (Junction("or", (self._is(True, node), self._is(False, node))),)
            case Apply("where", _, (Verdict(test), if_true, if_false)):
                first, second = self._presence(if_true), self._presence(if_false)
                either = Junction("or", (all_of([test, *first]), all_of([Negation(test), *second])))
                return (*self._presence(test), *(first if first == second else [either]))
        return self.presence(children(node))

    def _is(self, verdict: bool, condition: Condition) -> Condition:
        if isinstance(condition, Negation):
            return self._is(not verdict, condition.term)
        plainly = condition if verdict else Negation(condition)
        if not isinstance(condition, Junction):
            return all_of([plainly, *self._presence(condition)])
        if len(of_each := set(map(self._presence, _leaves(condition)))) == 1:  # So `x in (1, 2)` stays one test.
            return all_of([plainly, *of_each.pop()])
        needs_each = (condition.word == "and") == verdict
        return Junction("and" if needs_each else "or", tuple(self._is(verdict, term) for term in condition.terms))


NO_NULLS = Nulls(lambda load: None)


def all_of(conditions: Iterable[Condition]) -> Condition:
    terms = tuple(conditions)
    return Junction("and", terms) if len(terms) > 1 else terms[0] if terms else Constant(True)


def _leaves(condition: Condition) -> list[Condition]:
    if isinstance(condition, Negation):
        return _leaves(condition.term)
    if isinstance(condition, Junction):
        return [leaf for term in condition.terms for leaf in _leaves(term)]
    return [condition]
