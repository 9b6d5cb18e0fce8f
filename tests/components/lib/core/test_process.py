import os
import subprocess
import sys
import threading

import pytest

from shapeline.components.lib.core.process import map_in_threads

PROGRAM = """
import gc, sys, weakref
from shapeline.components.lib.core.process import import_quietly, raise_gc_threshold
before = gc.get_freeze_count()
if sys.argv[1] == "True":
    raise_gc_threshold()
node = import_quietly("argparse").Namespace()
node.itself = node
watched = weakref.ref(node)
del node
gc.collect()
print(gc.get_freeze_count() > before, gc.isenabled(), watched())
"""


@pytest.mark.parametrize("is_command", [True, False])
def test_only_a_command_freezes_its_imports_and_later_garbage_is_collected(is_command):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, str(is_command)], text=True)
    assert printed == f"{is_command} True None\n"


def test_items_are_worked_on_at_once_and_come_back_in_order():
    all_three = threading.Barrier(3, timeout=30)

    def meet(item):
        all_three.wait()
        return -item

    assert list(map_in_threads(meet, range(30), 3)) == [-item for item in range(30)]


def test_the_earliest_items_error_is_raised_and_the_rest_is_not_started():
    later_has_failed, started = threading.Event(), []

    def fail(item):
        started.append(item)
        if item == 0:
            later_has_failed.wait(30)
        later_has_failed.set()
        raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 0"):
        list(map_in_threads(fail, range(1000), 2))
    assert len(started) <= 5


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system cannot confine a process to one core")
def test_a_process_confined_to_one_core_gets_one_thread():
    program = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from shapeline.components.lib.core.process import working_threads; print(working_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
