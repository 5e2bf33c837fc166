"""Which code a job takes to keep state, and so resumes only by force."""

import os

import pytest

import dflow as df
from dflow.cli import job_state

SEEN, SETTINGS = set(), {"scale": 2}
count, model = 0, None


def is_new(item):
    SEEN.add(item)


def through_a_helper(item):
    return is_new(item)


def counting(item):
    global count
    count += 1


def enclosing():
    total, history = 0, []

    def summing(item):
        nonlocal total
        total += item

    return summing, lambda item: history.append(item)


def loading_once(item):
    global model
    if model is None:
        import json

        model = json.loads("1")


def reading(item):
    SEEN = []  # which hides the global
    SEEN.append(SETTINGS["scale"])
    os.remove(item)


class Session:
    async def __call__(self, item):
        return await self.connected().get(item)

    def connected(self):
        if not hasattr(self, "session") or self.session.closed:
            self.session = self.connect(self.url)
            self.is_open = True
        return self.session


class Baseline:
    def __call__(self, item):
        if self.first is None:
            self.first = float(item)


class Header:
    def __call__(self, item):
        if not self.has_begun:
            self.has_begun = True


class Rotating:
    def __call__(self, item):
        if self.key:
            self.key = hash(self.key)


@pytest.mark.parametrize(
    "function, changed",
    [
        (through_a_helper, "SEEN"),
        (counting, "count"),
        (enclosing()[0], "total"),
        (enclosing()[1], "history"),
        (Baseline(), "self.first"),
        (Header(), "self.has_begun"),
        (Rotating(), "self.key"),
        (loading_once, None),
        (reading, None),
        (Session(), None),
        (len, None),
    ],
)
def test_state_is_what_a_call_changes_but_not_what_it_sets_up_once(function, changed):
    plan, _ = df.FlowGraph([df.pyflow(function, name="n")(df.FlowData())])._build()
    expected = changed and f"node 'n' keeps state, since it changes {changed}"
    assert job_state.likely_state(plan) == expected
