"""Branches and loops on traced values, at a cost that grows with the code and not with the ways through it.

A *region* is a piece of code that is run once for each way through its own decisions. What it can reach is put back
between the runs, and merged after them. What cannot be merged is left to the enclosing region as a decision.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from beliefkit.jit.ir.evaluation import any_of
from beliefkit.jit.ir.graph import BOOL, Scalar, Value, kind_of
from beliefkit.jit.ir.ops import apply, equal, is_nan, negate, where
from beliefkit.jit.ir.program import Instruction, Program
from beliefkit.jit.trace.heap import UNBOUND, Either, Heap, Maybe, Merger, Unmergeable, check_watched, sites_watching
from beliefkit.jit.trace.indexing import position
from beliefkit.jit.trace.recording import Abandon, Effects, Untraceable, as_in_python, certain, current
from beliefkit.jit.trace.values import (
    LONG,
    TRUTH,
    Array,
    Number,
    Sealed,
    Storage,
    as_array,
    described,
    is_conditional,
    is_number,
    scalar,
)

NEXT, DONE, BREAK, RETURN = range(4)  # How a turn of a loop ends.
_FEW_PATHS, _MOST_PATHS = 16, 400
_MANY_RESULTS = 8
_MOST_TURNS = 100_000.0  # A longer loop is left to Python, where Ctrl-C is heard.
_MOST_ITEMS = 1000  # An iterator may have no end.
_LONGEST_UNROLLED, _WORTH_ROLLING = 12, 1500  # In turns, and in operations.


class _Branch(NamedTuple):
    """A tree of decisions. Each leaf is the place of an outcome."""

    condition: Value
    yes: Any
    no: Any


class _Lost(Sealed):
    """A variable that the loop at `site` cannot carry. If it is ever read, the loop is unrolled instead."""

    def __init__(self, site: Hashable) -> None:
        self.site = site


def _selected(tree: Any, *values: Scalar) -> Scalar:
    if type(tree) is int:
        return values[tree]
    return where(tree.condition, _selected(tree.yes, *values), _selected(tree.no, *values))


def _resolved(tree: Any) -> int:
    while type(tree) is not int:
        tree = tree.yes if current().decide(tree.condition) else tree.no
    return tree


def _site(function: Any) -> Hashable:
    return getattr(function, "__code__", None)


def region(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call the function. A path that raises is a fault, unless they all do."""
    if _site(function) in current().strategy.inlined:
        return function(*args, **options)
    try:
        heap = Heap(function, args, *options.values())
    except Unmergeable:
        return function(*args, **options)
    recording, start, outcomes, errors = current(), heap.save(), list[Any](), list[Exception]()
    outer = recording.decisions, recording.reached, recording.planned, recording.made, recording.refusal
    effects = recording.effects

    def explore(planned: list[bool]) -> Any:
        """The tree of the paths that start with these choices and give a result, or None."""
        if outcomes or errors:
            _check_paths(len(outcomes) + len(errors))
            heap.restore(start)
            recording.spend((len(heap.reached) + len(recording.watched) + len(outer[0])) // 8)
        recording.decisions, recording.reached, recording.effects = dict(outer[0]), outer[1], effects
        recording.planned, recording.made, recording.refusal = planned, [], None
        tree: Any = None
        work = recording.work
        try:
            result = function(*args, **options)
            if recording.refusal is not None:
                raise recording.refusal
            tree = len(outcomes)
            outcomes.append((result, recording.made and heap.save(), recording.effects))
        except Exception as error:
            errors.append(recording.refusal or error)
            if recording.made:
                recording.fault(True, errors[-1])
                recording.obstacles.append(errors[-1])
        made = recording.made
        check_watched()
        recording.check_replays(recording.work - work)
        for depth in reversed(range(len(planned), len(made))):
            other = explore([choice for _, choice in made[:depth]] + [False])
            tree = other if tree is None else tree if other is None else _Branch(made[depth][0], tree, other)
        return tree

    try:
        tree = explore([])
    finally:
        recording.decisions, recording.reached, recording.planned, recording.made, recording.refusal = outer
    if tree is None:
        error = next((error for error in errors if type(error) is Untraceable), errors[-1])
        recording.refusal = recording.refusal or (error if len(errors) > 1 or type(error) is Untraceable else None)
        raise error
    return outcomes[0][0] if len(outcomes) + len(errors) == 1 else _merged(heap, tree, outcomes, _site(function))


def _check_paths(count: int) -> None:
    if count >= _FEW_PATHS:
        current().strategy.need_regions()
    if count >= _MOST_PATHS:
        raise Abandon(f"it has more than {_MOST_PATHS} ways through branches that cannot be merged")


def _merged(heap: Heap, tree: Any, outcomes: list[Any], site: Hashable) -> Any:
    recording, pick, (results, states, effects) = current(), partial(_selected, tree), zip(*outcomes, strict=True)
    normals, uniforms, stale, _ = zip(*effects, strict=True)
    merger = Merger(pick, heap, site, partial(Either, partial(_resolved, tree)), stale)
    recording.effects = Effects(stale=frozenset.intersection(*stale))  # What each path merges is sound on that path.
    try:
        merger.install(states)
        result = merger.value(results)
    except Unmergeable:
        if len(outcomes) >= _MANY_RESULTS and getattr(site, "co_name", "<lambda>") != "<lambda>":
            recording.strategy.inlined.add(site)  # Each enclosing region would go through them all for each one.
            raise Abandon from None
        chosen = _resolved(tree)
        heap.restore(states[chosen])
        recording.effects = effects[chosen]
        return results[chosen]
    recording.effects = Effects(pick(*normals), pick(*uniforms), frozenset.union(*stale, merger.outdated))
    return result


def read(variable: Any) -> Any:
    """The value of a variable that regions may have set."""
    while type(variable) in (Either, Maybe):
        if type(variable) is Either:
            variable = variable.options[variable.resolve()]
        elif variable.absent is None:
            variable = variable.value if current().decide(variable.bound) else None
        else:
            current().fault(negate(variable.bound))
            variable = variable.value
    if type(variable) is _Lost:
        raise current().strategy.avoid({variable.site}, "it uses a variable whose type or shape changes in a loop")
    if variable is UNBOUND:
        raise UnboundLocalError("a variable is used before it is set")
    return variable


def returned(variable: Any) -> Any:
    """What a loop returns, on a path where it does."""
    return read(variable.value if type(variable) is Maybe and variable.absent is UNBOUND else variable)


def same(a: Any, b: Any) -> Any:
    """`a is b`, where merging may have made a new truth value or array."""
    if type(a) is type(b) is Array and a is not b and (a.storage in b.storage.twins or b.storage in a.storage.twins):
        raise current().strategy.avoid(a.storage.sites | b.storage.sites, "it asks which array a traced value picked")
    if a is not b and (sites := sites_watching(a) & sites_watching(b)):
        raise current().strategy.avoid(sites, "it asks which object a traced value picked")
    if a is b or Number not in (type(a), type(b)) or not (is_number(a) and is_number(b)):
        return a is b
    (_, dtype, weak), (_, other_dtype, other_weak) = described(a), described(b)
    if dtype != other_dtype or {weak, other_weak} == {True, False}:
        return False
    if dtype != TRUTH:  # One object has one value, so only Python can tell equal numbers apart.
        first, second = described(a)[0], described(b)[0]
        current().fault(equal(first, second) | is_nan(first) & is_nan(second))
        return False
    if None in (weak, other_weak):
        raise Untraceable("it compares traced truth values with `is`")
    return scalar(described(a == b)[0], TRUTH, True)


def item(container: Any, key: Any) -> Any:
    """`container[key]`, where a traced key may pick from a list, a tuple or a dict."""
    kind = next((kind for kind in (list, tuple, dict, str) if issubclass(type(container), kind)), None)
    if type(container) in (list, tuple, dict) and type(key) is not Number:
        with as_in_python(LookupError):
            return container[key]
    if kind is None or type(key) is not Number or not container:
        return container[key]
    options = list(container.values() if kind is dict else container)
    if kind is dict:
        index: Any = -1.0
        for place, known in enumerate(container):
            index = where(described(key == known)[0], float(place), index) if is_number(known) else index
        current().fault(index < 0.0)
    else:
        index = position(key, len(options))
    alike = all(map(is_number, options)) and len({described(option)[1:] for option in options}) == 1
    if len(options) > _LONGEST_UNROLLED and alike:
        return scalar(*described(as_array(options)[Number(index, LONG, True)])[:2], described(options[0])[2])

    def tree(low: int, high: int) -> Any:
        middle = (low + high) // 2
        return low if high - low == 1 else _Branch(index < float(middle), tree(low, middle), tree(middle, high))

    choices = tree(0, len(options))
    try:
        return Merger(partial(_selected, choices), Heap(container), item, list).value(options)
    except Unmergeable:
        return options[_resolved(choices)]


class Range(Sealed):
    """A `range` with a traced bound."""

    def __init__(self, start: Any, stop: Any, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step

    def __iter__(self) -> Iterator[Any]:
        indices = (self.start + turn * self.step for turn in itertools.count())
        return itertools.takewhile(self.holds, indices)

    def holds(self, index: Any) -> Any:
        return index < self.stop if self.step > 0 else index > self.stop


class Terms(NamedTuple):
    """The argument of `sum` that is a comprehension over a `Range`. `results` gives what one item adds."""

    items: Range
    results: Callable[[Any], list[Any]]

    def __iter__(self) -> Iterator[Any]:
        return (term for item in self.items for term in self.results(item))


def pairs(items: Any) -> Iterator[tuple[Any, Any]]:
    """Each item, and whether it is there."""
    if is_number(items):
        raise certain(TypeError(f"{items.__class__.__name__!r} object is not iterable"))
    return items.pairs() if is_conditional(items) else zip(items, itertools.repeat(True))


def iterate(items: Iterable[Any], body: Callable[[Any], int], named: bool) -> Any:
    """A `for` statement. Gives how it ended. If the items are `named`, other code may take what it leaves of them."""
    long = type(items) is range and len(items) > _LONGEST_UNROLLED
    if type(items) is Range or (long and _site(body) not in current().strategy.avoided):
        bounds = Range(items.start, items.stop, items.step)  # type: ignore[attr-defined]
        index = bounds.start

        def turn() -> int:
            nonlocal index
            if not bounds.holds(own := read(index)):
                return DONE
            index = own + bounds.step
            return body(own)

        return repeat(turn, _site(body), len(items) if long else 0)  # type: ignore[arg-type]
    code: Any = NEXT
    is_iterator = hasattr(type(items), "__next__")
    for count, (each, there) in enumerate(pairs(items)):
        code = region(lambda each, there, code: body(each) if code == NEXT and there else code, each, there, code)
        if (type(code) is not Number or (is_iterator and named)) and code != NEXT:
            break
        if type(code) is Number and is_iterator and count >= _MOST_ITEMS:
            current().fault(equal(code.value, float(NEXT)))
            break
    return code


def repeat(turn: Callable[[], int], site: Hashable = None, known_turns: int = 0) -> Any:
    """A `while` statement. Turns are traced one by one until the next depends on a traced value, or there are many."""
    recording, site = current(), site or _site(turn)
    start = recording.work
    while True:
        before, code = recording.work, turn() if site in recording.strategy.avoided else region(turn)
        recording.spend(1)
        cost = recording.work - before
        long = max(cost * known_turns, recording.work - start) > _WORTH_ROLLING
        if type(code) is not Number and code != NEXT:
            return code
        if (type(code) is Number or long) and site not in recording.strategy.avoided:
            return _Loop(turn, site).rolled(code, 3 * cost + 50 if known_turns or type(code) is not Number else None)
        if code != NEXT:
            return code


class _Loop:
    """A loop at run time. Each number that a turn changes is replaced by a *carried* one, until no other changes."""

    def __init__(self, turn: Callable[[], int], site: Hashable) -> None:
        self.turn, self.site, self.recording = turn, site, current()
        self.depth, self.grew = self.recording.depth + 1, False
        self.touched: list[Any] = []  # Every container that may hold a carried number, in reach of the loop or not.
        self.initial: dict[Value, Scalar] = {}
        self.following: dict[Value, Scalar] = {}

    def _carry(self, initial: Any) -> Value:
        recording, kind = self.recording, kind_of(initial)
        carried = recording.make("carried", (self.depth, len(self.initial)), kind=kind)
        if recording.level(initial) >= self.depth:  # Unless it is another's, it belongs to a variable not yet set.
            initial = self.initial.get(initial, False if kind == BOOL else 0.0)
        recording.levels[carried], self.initial[carried], self.grew = self.depth, initial, True
        return carried

    def _pick(self, before: Any, after: Scalar) -> Scalar:
        if type(before) is Value and before in self.initial and self.following.setdefault(before, after) == after:
            return before
        return before if before == after and self.recording.level(before) < self.depth else self._carry(before)

    def _lost(self, values: list[Any]) -> Any:
        self.grew |= type(values[0]) is not _Lost
        return _Lost(self.site)

    def _pass(self) -> tuple[Any, list[Scalar]]:
        """Trace one turn, and carry what it changes. Gives how it ends, and its faults."""
        recording, heap = self.recording, Heap(self.turn)
        before, effects = heap.save(), recording.effects
        self.touched += heap.containers
        recording.faults, recording.planned, recording.made, self.following, self.grew = {}, [], [], {}, False
        code = region(self.turn)
        if recording.made:
            raise Unmergeable
        reached, ended = Heap(self.turn).reached, recording.effects
        merger = Merger(self._pick, heap, self.site, self._lost, [effects.stale, ended.stale])
        recording.effects = effects
        merger.install([before, heap.save()], lambda box: type(box) is Storage and id(box) not in reached)
        counts = self._pick(effects.normal, ended.normal), self._pick(effects.uniform, ended.uniform)
        recording.effects = Effects(*counts, ended.stale | merger.outdated)
        outdated = (ended.stale - effects.stale) & {
            box for box in Heap(self.turn).reached.values() if type(box) is Storage
        }
        self.grew |= merger.widened or bool(outdated)  # The next turn must not read what this one has outdated.
        return code, list(recording.faults)

    def rolled(self, code: Any, most_work: int | None) -> Any:
        """The rest of the loop, after a turn that ended with `code`. With `most_work` it could be unrolled instead."""
        recording, obstacles = self.recording, len(self.recording.obstacles)
        outer = recording.decisions, recording.reached, recording.planned, recording.made, recording.faults
        recording.decisions, recording.reached, recording.depth = dict(outer[0]), True, self.depth
        try:
            first = float(described(code)[0]) if type(code) is not Number else code.value
            go_on = self._carry(apply("and", outer[1], equal(first, 0.0)))
            ended, failed, turns = self._carry(first), self._carry(False), self._carry(0.0)
            for _ in range(8):
                work, (code, faults) = recording.work, self._pass()
                if not self.grew:
                    break
            unrollable = most_work and (recording.work - work > most_work or len(recording.obstacles) > obstacles)
            if self.grew or unrollable:
                raise Unmergeable
            last = code.value if type(code) is Number else float(code)
            fault = any_of([*faults, turns >= _MOST_TURNS])
            going = apply("and", equal(last, 0.0), negate(fault))
            self.following |= {go_on: going, ended: last, failed: fault, turns: turns + 1.0}
            body, captured = self._body()
        except Exception:
            raise recording.strategy.avoid({self.site}, "it has a loop that has no compiled form") from None
        finally:
            recording.decisions, recording.reached, recording.planned, recording.made, recording.faults = outer
            recording.depth = self.depth - 1
        loop = recording.make("loop", body, *self.initial.values(), *captured, kind="loop")
        results = {value: recording.make("result", i, loop, kind=value.kind) for i, value in enumerate(self.initial)}
        self._finish(lambda value: results.get(value, value) if type(value) is Value else value)
        recording.fault(results[failed])
        return Number(results[ended], LONG, True)

    def _body(self) -> tuple[Program, list[Scalar]]:
        """One turn as a program. Its inputs are what is carried, and then what it captures from outside."""
        places, captured = {value: place for place, value in enumerate(self.initial)}, []

        def outside(value: Any) -> Instruction | None:
            if self.recording.level(value) == self.depth:
                return Instruction("input", (), places[value]) if value.op == "carried" else None
            captured.append(value)
            return Instruction("input", (), len(places) + len(captured) - 1)

        return Program.extract([self.following.get(value, value) for value in self.initial], [], outside), captured

    def _finish(self, result: Callable[[Scalar], Scalar]) -> None:
        """Put the loop's results in the place of what it carried."""
        heap, effects = Heap(self.turn, self.touched), self.recording.effects
        merger = _Substituter(result, heap, self.site, self._lost)
        for storage in (container for container in heap.containers if type(container) is Storage):
            storage.base[...] = np.frompyfunc(result, 1, 1)(storage.base)
        merger.install([heap.save()])
        watched = self.recording.watched
        watched |= {place: (container, container.copy(), sites) for place, (container, _, sites) in watched.items()}
        self.recording.effects = Effects(result(effects.normal), result(effects.uniform), effects.stale)


class _Substituter(Merger):
    """Passes every number of one state through `pick`."""

    def variable(self, values: list[Any]) -> Any:
        (value,) = values
        if type(value) is Maybe:
            return Maybe(self.value([value.value]), self.pick(value.bound), value.absent)
        return self.value(values)

    def value(self, values: Any, anew: bool = False) -> Any:
        (value,) = values
        if issubclass(type(value), tuple) and type(value) is not Either:
            return tuple.__new__(type(value), [self.value([part]) for part in value])
        return self._number(values) if type(value) is Number else value
