"""architecture.json: the members that a search found, so that they can be trained again on new data."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.compat import architecture as older
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored, Upgrade
from shapeline.components.lib.families import load_family
from shapeline.components.lib.training.learner import Learner, Member


class MemberDesign(BaseModel):
    name: str
    """As it was proposed, without its iteration."""
    iteration: int
    family: str
    design: dict[str, Any] | None
    """None for a user's model, which the replaying spec must offer under the same name."""
    parents: list[str]
    chosen: dict[str, float] = {}
    """The hyperparameters that its fit tuned on held-out rows. A refit keeps them, and a replay tunes them again."""

    @classmethod
    def of(cls, member: Member) -> Self:
        return cls(
            name=member.name.removeprefix(f"{member.iteration}-"),
            iteration=member.iteration,
            family=member.learner.family,
            design=member.learner.to_design(),
            parents=[parent.name for parent in member.learner.parents],
            chosen=member.outcome.chosen,
        )

    def learner(self, offered: Mapping[str, Learner], trained: Sequence[Member] = ()) -> Learner:
        """Rebuild its learner from the design or, for a user's model, find it among those on offer."""
        if self.design is None:
            if self.name not in offered:
                raise SpecError(
                    f"The replayed architecture has your model {self.name!r}, which this spec does not offer.",
                    fix="give search.pool or search.generator as in the run that found it",
                )
            return offered[self.name]
        by_name = {member.name: member for member in trained}
        parents = tuple(by_name[name] for name in self.parents if name in by_name)
        try:
            return load_family(self.family).from_design(self.design, parents)
        except ValidationError as error:
            problem = error.errors()[0]
            raise SpecError(
                f"The family {self.family!r} does not accept the stored design of {self.name!r}.",
                found=f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}",
                fix="install the version of its package that trained the model, or search again",
            ) from error


class Architecture(Stored):
    file_name = "architecture.json"
    upgrades: ClassVar[dict[int, Upgrade]] = {1: older.from_version_1}

    format_version: int = 3
    members: list[MemberDesign]
    trained_on_eval: bool = False

    @classmethod
    def at(cls, source: str) -> Self:
        """Read it from a run folder, a model folder, or the file itself."""
        location = Location(source)
        given = location.parent if location.name == cls.file_name else location
        if folder := find_run_part(given, "model", cls.is_in):
            return cls.read(folder)
        raise SpecError(f"There is no {cls.file_name} to replay in {source}.", fix="give the folder of a finished run")

    @property
    def iterations(self) -> int:
        return max(each.iteration for each in self.members)

    def members_of(self, iteration: int) -> list[MemberDesign]:
        return [each for each in self.members if each.iteration == iteration]

    def check_designs(self) -> None:
        """Fail before any training if a member's plug-in is missing, or no longer accepts its design."""
        for each in self.members:
            if each.design is not None:
                each.learner({})
