"""A model that the new one is compared with, scored on the rows that it has not learnt from."""

import functools

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.data.seen_rows import SeenRows, judged_fit
from shapeline.components.lib.models.load import TrainedModel
from shapeline.components.lib.reading.conversion import whole_tables
from shapeline.components.lib.reading.for_model import open_for_model


class _Fit:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.seen = SeenRows.of(folder)

    @functools.cached_property
    def model(self) -> TrainedModel:
        return TrainedModel(self._folder)

    def outputs(self, table: pa.Table) -> np.ndarray:
        opened = open_for_model(self.model.card, table)
        return self.model.outputs(pa.concat_tables(whole_tables(opened.batches(), opened.rows)))


class EarlierModel:
    """A refitted model has learnt from its own test rows. On those, the fit that was judged stands in for it."""

    def __init__(self, folder: Location) -> None:
        self.card = ModelCard.read(folder)
        self._fits = [_Fit(each) for each in (folder, judged_fit(folder)) if each]
        self.knows_its_rows = self._fits[0].seen is not None

    def outputs(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Give the positions of the rows that are new to it, and its outputs for them. A DataError if it cannot."""
        left, positions, outputs = np.ones(len(table), bool), [], []
        for fit in self._fits:
            is_new = left & ~fit.seen.contains(table) if fit.seen and left.any() else left
            if is_new.any():
                positions.append(np.flatnonzero(is_new))
                outputs.append(fit.outputs(table.take(positions[-1])))
            left = left & ~is_new
        return (np.concatenate(positions), np.concatenate(outputs)) if positions else (np.zeros(0, int), np.zeros(0))
