"""Seeded sequences of operations, each compared with a plain model."""

import copy
from dataclasses import dataclass, field
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import moorage
from tests.support.messages import texts, user

PICK = st.integers(0, 99)
NAMES = st.sampled_from("ab")
VALUES = st.sampled_from([None, 1, b"x", "large " * 4000])
OPERATIONS = st.one_of(
    st.tuples(st.just("append"), PICK, st.booleans()),
    st.tuples(st.sampled_from(["append", "graft", "rewind", "branch"]), PICK, PICK),
    st.tuples(st.sampled_from(["set", "push"]), NAMES, VALUES),
    st.tuples(st.sampled_from(["delete", "clear"]), NAMES),
    st.tuples(st.just("end"), st.sampled_from(["idle_timeout", "session_reset", None, None])),
)


@dataclass
class Model:
    """A session as nothing but dictionaries. An entry's id is also its text."""

    parents: dict = field(default_factory=dict)
    summaries: dict = field(default_factory=dict)  # how many of its ancestors each stands for
    tips: dict = field(default_factory=lambda: {"main": None})
    values: dict = field(default_factory=dict)
    lists: dict = field(default_factory=dict)
    keys: set = field(default_factory=set)
    end: str | None = None
    output: int = 0
    rotated_from: str | None = None  # the first session of its conversation

    def path(self, branch):
        found, at = [], self.tips[branch]
        while at is not None:
            found.insert(0, at)
            at = self.parents[at]
        return found

    def context(self, branch):
        path = self.path(branch)
        newest = [entry for entry in path if entry in self.summaries][-1:]
        start = self.summaries[newest[0]] if newest else 0
        return newest + [entry for entry in path[start:] if entry not in self.summaries]

    def wake(self):
        self.end = None if self.end == "idle_timeout" else self.end

    def child(self, path):
        parents = dict(zip(path, [None, *path], strict=False))
        return Model(
            parents, dict(self.summaries), {"main": (path or [None])[-1]}, *copy.deepcopy((self.values, self.lists))
        )


def choose(options, pick):
    return list(options)[pick % len(options)]


class Machine(RuleBasedStateMachine):
    erased_output = 0

    def __init__(self, store, names):
        super().__init__()
        self.store, self.names = store.for_user(next(names)), names
        self.sessions = {}
        self.create()

    @rule()
    def create(self):
        if len(self.sessions) < 2:
            name = next(self.names)
            self.sessions[name] = (self.store.create(name), Model())

    @rule(pick=PICK, operations=st.lists(OPERATIONS, max_size=5), key=st.sampled_from([None, None, "k1", "k2"]))
    def commit(self, pick, operations, key):
        session, model = choose(self.sessions.values(), pick)
        after, fails = copy.deepcopy(model), False
        mutation = session.begin(key=key)
        for verb, *arguments in operations:
            fails |= self.stage(mutation, after, verb, *arguments)
        if key in model.keys or not operations:
            mutation.finish()
        elif fails:
            with pytest.raises(moorage.SessionEnded):
                mutation.finish()
        else:
            mutation.finish()
            after.keys |= {key} - {None}
            self.sessions[session.id] = (session, after)

    def stage(self, mutation, model, verb, first, second=None):
        """Stage one operation on both sides. Returns whether it dooms the commit."""
        if verb == "end":
            mutation.end(first) if first else mutation.reopen()
            if first is None or model.end is None or (model.end, first) == ("idle_timeout", "session_reset"):
                model.end = first
            return False
        model.wake()
        if verb in ("set", "push", "delete", "clear"):
            getattr(mutation, verb)(first, *([second] if verb in ("set", "push") else []))
            if verb == "set":
                model.values[first] = second
            elif verb == "push":
                model.lists.setdefault(first, []).append(second)
            else:
                (model.values if verb == "delete" else model.lists).pop(first, None)
            return False
        branch, name = choose(model.tips, first), next(self.names)
        entry = choose([*model.parents, None], second)
        if verb == "rewind":
            mutation.rewind(entry, branch=branch)
            model.tips[branch] = entry
        elif verb == "branch":
            mutation.branch(name, at=entry)
            model.tips[name] = entry or model.tips["main"]
        else:
            parent = entry if verb == "graft" else None
            mutation.append(user(name), id=name, branch=branch, parent=parent, usage={"output": 1})
            model.parents[name], model.tips[branch] = parent or model.tips[branch], name
            model.output += 1
            return model.end is not None
        return False

    @rule(pick=PICK, branch=PICK)
    def fork(self, pick, branch):
        session, model = choose(self.sessions.values(), pick)
        if len(self.sessions) < 4:
            branch = choose(model.tips, branch)
            child = session.fork(branch=branch)
            self.sessions[child.id] = (child, model.child(model.path(branch)))

    @rule(pick=PICK, branch=PICK, keep=st.integers(0, 2), rotate=st.booleans())
    def compact(self, pick, branch, keep, rotate):
        session, model = choose(self.sessions.values(), pick)
        branch, name = choose(model.tips, branch), next(self.names)
        context, path = model.context(branch), model.path(branch)
        if model.end not in (None, "idle_timeout") or len(context) <= keep:
            return
        self.names.forced = name
        with session.compaction(keep=keep, branch=branch) as compaction:
            assert texts(compaction.messages) == context[: len(context) - keep]
            going_on = compaction.commit(name, rotate=rotate)
        last = context[len(context) - keep - 1]
        covered = model.summaries[last] if last in model.summaries else path.index(last) + 1
        model.end = "compression" if rotate else None
        if rotate:
            first = model.rotated_from or session.id
            model, branch, covered = model.child(path[covered:]), "main", 0
            model.rotated_from = first
            self.sessions[going_on.id] = (going_on, model)
            # An older summary in the tail stands for entries that stayed behind.
            model.summaries = {old: max(n - (len(path) - len(model.parents)), 0) for old, n in model.summaries.items()}
        model.parents[name], model.tips[branch], model.summaries[name] = model.tips[branch], name, covered

    @rule(pick=PICK)
    def erase(self, pick):
        firsts = {name: model.rotated_from or name for name, (_, model) in self.sessions.items()}
        if len(set(firsts.values())) > 1:
            self.store.erase(name := choose(self.sessions, pick))
            going = [each for each, first in firsts.items() if first == firsts[name]]
            self.erased_output += sum(self.sessions.pop(each)[1].output for each in going)

    @invariant()
    def agrees(self):
        for session, model in self.sessions.values():
            assert session.branches() == model.tips
            assert session.end_reason == model.end
            assert {each.name: each.value for each in session.values()} == model.values
            assert [session.items(name) for name in "ab"] == [model.lists.get(name, []) for name in "ab"]
            for branch in model.tips:
                history = session.history(order="oldest", branch=branch)
                assert [(entry.id, entry.parent_id) for entry in history] == [
                    (e, model.parents[e]) for e in model.path(branch)
                ]
                assert texts(session.context(branch=branch)) == model.context(branch)
            assert texts(session.context(2)) == model.context("main")[-2:]

    def teardown(self):
        assert {session.id for session in self.store.list(rotated=True)} == self.sessions.keys()
        assert self.store.usage().output - self.erased_output == sum(
            model.output for _, model in self.sessions.values()
        )
        found = sorted(hit.snippet for hit in self.store.search("n*", limit=999))
        assert found == sorted({name for _, model in self.sessions.values() for name in model.parents})


class Names:
    """Names that never repeat. The store draws its ids here too, so that the model can know a summary's."""

    def __init__(self):
        self._numbers, self.forced = count(), None

    def __next__(self):
        name, self.forced = self.forced or f"n{next(self._numbers)}", None
        return name


def test_the_store_behaves_as_a_plain_model(open_store, flavour):
    names = Names()
    store = open_store(ids=names.__next__)
    examples = 40 if flavour == ("memory", "sync") else 6
    run_state_machine_as_test(
        lambda: Machine(store, names), settings=settings(max_examples=examples, stateful_step_count=25)
    )
