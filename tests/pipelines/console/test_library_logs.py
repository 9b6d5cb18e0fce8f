import functools
import logging
import warnings

import pytest

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.user_code import load_function
from shapeline.pipelines.console.display import PlainDisplay
from shapeline.pipelines.console.exits import exiting_on_error

NOISY = """\
import logging, warnings

def build(then=lambda: None):
    warnings.warn("too wide")
    logging.warning("logged")
    logging.info("chatter")
    then()
"""


def function_in(module, source, name):
    exec(compile(source, module["__file__"], "exec"), module)
    return module[name]


@pytest.fixture
def library():
    return function_in({"__file__": "/env/site-packages/noisy.py"}, NOISY, "build")


@pytest.fixture
def warnings_of(monkeypatch):
    """Call a function as a step of ours would under the command line, and give the warnings that the user sees."""
    monkeypatch.setenv("SHAPELINE_VERBOSE", "")
    step = function_in({"__file__": "step.py", "__package__": "shapeline.components"}, "def step(f): f()", "step")

    def warnings_of(function):
        with exiting_on_error(), progress.listening(display := PlainDisplay()):
            step(function)
        return display.warnings

    return warnings_of


def test_a_library_that_we_call_is_not_heard(warnings_of, library):
    assert warnings_of(library) == []


def test_the_users_model_is_heard_and_so_is_a_library_that_it_calls(warnings_of, library, tmp_path):
    (tmp_path / "models.py").write_text(NOISY)
    build = load_function(f"{tmp_path}/models.py:build")
    assert warnings_of(functools.partial(build, then=library)) == [
        "UserWarning at models.py, line 4: too wide",
        "logged",
        "UserWarning at noisy.py, line 4: too wide",
        "logged",
    ]


def test_a_command_leaves_the_root_logger_and_the_warning_filters_as_they_were(warnings_of, library):
    before = (list(logging.root.handlers), list(warnings.filters), warnings.showwarning)
    warnings_of(library)
    assert (logging.root.handlers, warnings.filters, warnings.showwarning) == before
