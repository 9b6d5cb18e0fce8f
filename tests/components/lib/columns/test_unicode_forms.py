"""A class or a column's name is one and the same in every Unicode form. Other text is stored as it is written."""

import unicodedata

import pyarrow as pa
import pytest

from shapeline.components.lib.dataset.for_model import open_for_model
from tests.fixtures.reading import card_of

NFC, NFD = "caf\xe9", "cafe\u0301"


@pytest.mark.parametrize(("written", "stored"), [([NFC, NFD], [NFC, NFC]), ([NFD, NFD], [NFD, NFD])])
def test_a_label_is_normalised_only_if_it_mixes_forms(written, stored, save, run_ingest):
    ingested = run_ingest(save("x,y\n" + "".join(f"{cell},{cell}\n" for cell in written)), label=["y"])
    assert (ingested.column("x"), ingested.column("y")) == (written, stored)


@pytest.mark.parametrize(("known", "new"), [(NFC, NFD), (NFD, NFC)])
@pytest.mark.parametrize("cell", ["{}", "['{}']"])
def test_a_new_label_is_written_as_the_models_class(known, new, cell, save, run_ingest):
    trained = run_ingest(save(f"x,y\n1,{cell.format(known)}\n"), label=["y"])
    card = card_of(trained.index.features, trained.index.reading, labels=("y",), classes=(known, "tea"))
    for data in (save(f"x,y\n1,{cell.format(new)}\n", "new.csv"), [{"x": 1, "y": new if cell == "{}" else [new]}]):
        assert pa.concat_tables(open_for_model(card, data, also=["y"]).tables())["y"].to_pylist() == trained.column("y")


@pytest.mark.parametrize(("in_spec", "in_file"), [(NFC, NFD), (NFD, NFC)])
def test_the_spec_names_a_column_in_either_form(in_spec, in_file, save, run_ingest):
    file = save(f"{in_file},{in_file} 2\n1,2\n")
    ingested = run_ingest(file, label=[in_spec], features={f"{in_spec} 2": {"dtype": "string"}})
    assert (ingested.column(in_spec), ingested.column(f"{in_spec} 2")) == ([1], ["2"])


def test_rows_keep_their_splits_in_another_form(save, run_ingest):
    text = "n,town\n" + "".join(f"{n},Zürich {n % 7}\n" for n in range(200))
    files = (save(unicodedata.normalize(form, text), f"{form}.csv") for form in ("NFC", "NFD"))
    composed, decomposed = (run_ingest(file, split={"test": 0.3}).splits_by("n") for file in files)
    assert composed == decomposed
