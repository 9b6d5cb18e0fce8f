import subprocess
import sys

import pytest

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
