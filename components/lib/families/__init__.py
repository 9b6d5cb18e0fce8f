"""The families of models: the built-in ones, a package each, and those that plug-ins register."""

from shapeline.components.lib.core import plugins
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.training.learner import Learner

from .linear.learner import KernelLearner, LinearLearner
from .networks.learner import NetworkLearner
from .trees.learner import TreesLearner

BUILT_IN: dict[str, type[Learner]] = {
    each.family: each for each in (NetworkLearner, TreesLearner, KernelLearner, LinearLearner)
}


def load_family(name: str) -> type[Learner]:
    """Find a family among the built-in ones, or else import its plug-in."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    entry = plugins.installed_plugins(plugins.FAMILIES).get(name)
    if entry is None:
        raise SpecError(
            f"The model has a member of the family {name!r}, whose plug-in is not installed.",
            fix=f"install the package that registers it under {plugins.FAMILIES}; if it is built in, upgrade Shapeline",
        )
    family = plugins.load_plugin(entry)
    if not (isinstance(family, type) and issubclass(family, Learner) and getattr(family, "family", None) == name):
        raise SpecError(
            f"The plug-in {name!r} is not a family of that name.",
            expected=f"a subclass of Learner with family = {name!r}",
            found=entry.value,
            fix="correct its entry point or its class, and test it with check_family",
        )
    return family
