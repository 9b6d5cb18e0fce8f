"""architecture.json: the members that a search found, so that they can be trained again on new data."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, SerializeAsAny, ValidationInfo, field_validator

from shapeline.components.lib.artifacts.run_parts import find_run_part
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import Stored
from shapeline.components.lib.models.families import FAMILIES
from shapeline.components.lib.models.learners.learner import Learner
from shapeline.components.lib.models.learners.members import Member, ScoredMember


def _family_named(name: str) -> type[Learner]:
    for family in FAMILIES:
        if family.family == name:
            return family
    raise SpecError(f"The replayed architecture has a model of the unknown family {name!r}.", fix="upgrade Shapeline")


class MemberDesign(BaseModel):
    name: str
    """As it was proposed, without its iteration."""
    iteration: int
    family: str = "networks"
    """Version 1 has only networks, and does not say so."""
    design: SerializeAsAny[BaseModel] | None
    """None for a user's model, which the replaying spec must offer under the same name."""
    parents: list[str]
    chosen: dict[str, float] = {}
    """What its fit chose on held-out rows. A refit keeps that, and a replay chooses again."""

    @field_validator("design", mode="before")
    @classmethod
    def _as_its_familys_design(cls, design: object, info: ValidationInfo) -> BaseModel | None:
        return None if design is None else _family_named(info.data["family"]).design_type.model_validate(design)


class Architecture(Stored):
    file_name = "architecture.json"

    format_version: int = 3
    members: list[MemberDesign]
    trained_on_eval: bool = False

    @classmethod
    def of(cls, members: Sequence[ScoredMember], trained_on_eval: bool) -> "Architecture":
        return cls(
            members=[
                MemberDesign(
                    name=each.name.removeprefix(f"{each.iteration}-"),
                    iteration=each.iteration,
                    family=each.learner.family,
                    design=each.learner.design,
                    parents=[parent.job.name for parent in each.learner.parents],
                    chosen=each.member.outcome.chosen,
                )
                for each in members
            ],
            trained_on_eval=trained_on_eval,
        )

    @classmethod
    def at(cls, source: str) -> "Architecture":
        """Read it from a run folder, a model folder, or the file itself."""
        location = Location(source)
        given = location.parent if location.name == cls.file_name else location
        if folder := find_run_part(given, "model", cls.is_in):
            return cls.read(folder)
        raise SpecError(f"There is no {cls.file_name} to replay in {source}.", fix="give the folder of a finished run")

    @property
    def iterations(self) -> int:
        return max(each.iteration for each in self.members)

    def needs_users_models(self, iteration: int) -> bool:
        return any(each.iteration == iteration and each.design is None for each in self.members)

    def learners(
        self, iteration: int, offered: Mapping[str, Learner], trained: Mapping[str, Member]
    ) -> dict[str, Learner]:
        """Give an iteration's members by name: from their designs or, for users' models, from those on offer."""
        learners = {}
        for each in self.members:
            if each.iteration != iteration:
                continue
            if each.design:
                parents = tuple(trained[name] for name in each.parents if name in trained)
                learners[each.name] = _family_named(each.family).from_design(each.design, parents)
            elif each.name in offered:
                learners[each.name] = offered[each.name]
            else:
                raise SpecError(
                    f"The replayed architecture has your model {each.name!r}, which this spec does not offer.",
                    fix="give search.pool or search.generator as in the run that found it",
                )
        return learners
