"""Faults for test_checks.py to plant in a running graph. Each must be caught by a checked build."""

from dflow._core.engine cimport (
    Caller, Core, Item, Scheduler, Stage, Token, Tokens, blank_token, discard, lane_of, lock,
    new_payload, new_token, open_item, release_item, set_timer, touch, unlock,
)
from dflow._core.system cimport give_spare, list_remove


def plant(Scheduler scheduler, str fault):
    cdef Core* core = &scheduler.core
    cdef Caller* caller = core.ledger.unprompted
    cdef Stage node = scheduler.stages[1]
    cdef Tokens others = Tokens(NULL, NULL, 0)
    cdef Token* token
    cdef Item* item
    if fault == "no lock":
        new_token(core)
    lock(core)
    core.checks.walk_in = 0
    if fault == "lock taken twice":
        lock(core)
    elif fault == "lost transaction":
        core.totals.fed += 1
    elif fault == "stage not advanced":
        touch(lane_of(node, caller.stream))
    elif fault == "miscounted queue":
        node.queued += 1
    elif fault == "miscounted jobs":
        core.agenda.running += 1
    elif fault == "late timer":
        set_timer(lane_of(node, caller.stream), 1)
        core.timers.earliest = 2
    elif fault == "miscounted backlog":
        caller.backlog += 1
    elif fault == "item released twice":
        item = open_item(core, &caller.top)
        release_item(core, item)
    elif fault == "wrong list":
        list_remove(&others, blank_token(core, caller))
    elif fault == "leak":
        new_payload(core, NULL)
    elif fault != "none":
        token = blank_token(core, caller)
        discard(core, token)
        if fault == "write after free":
            token.key = 1
            new_token(core)
        elif fault == "read after free":
            print(token.caller.serial)
        elif fault == "freed twice":
            give_spare(&core.ledger.spare_tokens, token)
    unlock(core)
