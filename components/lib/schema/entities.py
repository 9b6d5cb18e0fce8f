"""Telling from its name that a column identifies someone or something that has many rows."""

from shapeline.components.lib.core.contract import Feature

from .kinds import is_named_id, name_words

_ENTITIES = {
    "account", "athlete", "author", "client", "customer", "device", "driver", "employee", "household", "machine",
    "member", "participant", "patient", "person", "player", "sensor", "session", "speaker", "student", "subject",
    "user", "vehicle",
}  # fmt: skip
_NUMBER_WORDS = {"code", "key", "name", "nbr", "no", "nr", "num", "number", "ref"}


def names_an_entity(feature: Feature) -> bool:
    """Match `patient_id`, `Subject` and `customer_no`, but not `customer_age`."""
    if feature.shape or not (feature.is_integer or feature.is_textual):
        return False
    words = [word for word in name_words(feature.name) if word not in _NUMBER_WORDS]
    return is_named_id(feature.name) or (len(words) == 1 and words[0] in _ENTITIES)
