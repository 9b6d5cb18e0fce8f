import threading

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.families.linear import estimator
from shapeline.components.lib.families.linear.learner import LinearLearner
from shapeline.components.lib.families.linear.ngrams import TEXT_ROW, CharacterNgrams, Texts, WordNgrams, texts_of
from shapeline.components.lib.features.encoder import DataSummary, Modality
from shapeline.components.lib.training import row_store
from shapeline.components.lib.training.estimator import Budget, StopCause
from shapeline.components.lib.training.row_store import TARGET, WEIGHT
from shapeline.components.lib.training.training_data import Splits

LINEAR = LinearLearner()
SENTENCES = ["The cat sat on the cat", "the CAT ran", "", "Ünïcode ran on", "x"]


@pytest.mark.parametrize(
    ("block", "more", "lengths", "options"),
    [
        (WordNgrams, (), range(1, 3), {"token_pattern": r"\w+"}),
        (CharacterNgrams, (99,), range(2, 6), {"analyzer": "char", "preprocessor": lambda text: f" {text.lower()} "}),
    ],
)
def test_rows_are_as_alike_as_scikit_learns_tf_idf_makes_them(tmp_path, block, more, lengths, options):
    feature = Feature(name="t", dtype="string", kind="text")
    ngrams = block(feature, "t", Texts([feature], [{"t": tf.constant(SENTENCES)}], tmp_path), lengths, 1000, *more)
    rows = {TEXT_ROW: np.arange(len(SENTENCES))}
    ngrams.fit(rows)
    ours = ngrams.transform(rows)
    theirs = TfidfVectorizer(
        ngram_range=(lengths[0], lengths[-1]), sublinear_tf=True, min_df=2, **options
    ).fit_transform(SENTENCES)
    np.testing.assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-6)


def test_every_kind_of_column_is_read_and_the_export_agrees_with_training(make_records, open_data, exported):
    random = np.random.default_rng(0)
    order, stem, notes, bend, colour, tags, vector, series = flags = random.random((8, 900)) < 0.5
    columns = {
        "order": ["dog bites man" if flag else "man bites dog" for flag in order],
        "stem": [f"{random.integers(1e6)}{'happy' if flag else 'glum'}{random.integers(1e6)}" for flag in stem],
        "notes": pa.array(
            [["so"] * random.integers(3) + ["late"] * int(flag) for flag in notes], pa.list_(pa.string())
        ),
        "bend": np.where(bend, random.choice([-3, 3], 900), 0) + random.random(900),
        "colour": [f"c{2 * random.integers(5) + flag}" for flag in colour],
        "tags": pa.array([["x"] * random.integers(3) + ["hot"] * int(flag) for flag in tags], pa.list_(pa.string())),
        "vector": (random.normal(size=(900, 40)) + vector[:, None]).astype(np.float32),
        "series": pa.array([(random.normal(size=random.integers(2, 9)) + 5 * flag).tolist() for flag in series]),
        "y": flags.T.astype(np.int64),
    }
    kinds = {"order": "text", "stem": "text", "notes": "text", "tags": "category"}
    records, held_out = make_records(columns, "multilabel", range(8), kinds=kinds)
    with open_data(records) as data:
        member, model = exported(data, LINEAR)
    logits = model.logits(held_out)
    np.testing.assert_allclose(logits, member.held_out_logits(), atol=1e-3)
    assert ((logits > 0) == flags.T[-180:]).mean(axis=0).min() > 0.95
    blanks = pa.table({field.name: pa.nulls(2, field.type) for field in held_out.schema})
    assert np.isfinite(model.logits(blanks)).all()


@pytest.fixture(scope="module")
def on_disk(make_records, open_data):
    """Texts that name their own label, in buckets on disk. Every third row has a wrong label and no weight."""
    ids = np.arange(600)
    is_junk = ids % 3 == 0
    columns = {"t": [f"n{each % 7}" for each in ids], "y": np.where(is_junk, 50.0, ids % 7), "w": 1.0 - is_junk}
    records, _ = make_records(columns, "regression", weight="w", kinds={"t": "text"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_store, "MEMORY_BYTES", 4000)
        with open_data(records) as data:
            yield data


def fitted(learner, data, splits=None, budget=None):
    splits, fit = splits or learner.splits(data), learner.estimator(data, 0, None)
    return fit.fit(splits, budget or Budget()), fit.logits(learner.splits(data).held_out)


def test_texts_line_up_with_rows_that_were_shuffled_on_disk(on_disk):
    splits = LINEAR.splits(on_disk)
    assert len(splits.train.buckets) > 1
    for rows in (splits.train.whole(), splits.held_out):
        texts = texts_of(on_disk).read(on_disk.contract.feature("t"), rows[TEXT_ROW][rows[WEIGHT] > 0])
        labels = on_disk.head.outputs(rows[TARGET][rows[WEIGHT] > 0]).numpy().ravel()
        assert texts == [b"n%d" % round(label) for label in labels]


def test_data_past_memory_is_fitted_on_a_stated_sample_of_rows_with_weight(on_disk, monkeypatch):
    monkeypatch.setattr(estimator, "MAX_VALUES", 1)
    outcome, logits = fitted(LINEAR, on_disk)
    assert outcome.sampled_rows == 100
    np.testing.assert_allclose(on_disk.head.outputs(logits).numpy().ravel(), np.arange(480, 600) % 7, atol=0.05)


def test_a_refit_and_a_later_fold_need_no_held_out_rows(on_disk):
    outcome, logits = fitted(LINEAR, on_disk)
    refit = LINEAR.for_refit(outcome)
    assert refit.identity != LINEAR.identity
    assert refit.to_design() == LINEAR.to_design()
    train_only = Splits(LINEAR.splits(on_disk).train, {})
    np.testing.assert_array_equal(fitted(refit, on_disk, train_only)[1], logits)
    np.testing.assert_array_equal(fitted(LINEAR, on_disk, train_only, Budget(first_fit=outcome))[1], logits)


def test_a_fit_ends_when_time_is_up_or_it_is_cancelled(on_disk):
    outcome, logits = fitted(LINEAR, on_disk, budget=Budget(seconds=0))
    assert outcome.stop_cause is StopCause.TIME_LIMIT
    assert np.isfinite(logits).all()
    (cancelled := threading.Event()).set()
    with pytest.raises(KeyboardInterrupt):
        fitted(LINEAR, on_disk, budget=Budget(cancelled=cancelled))


@pytest.mark.parametrize(
    ("modalities", "rows", "weight", "names"),
    [
        ((Modality.NUMBERS, Modality.CATEGORIES), 1000, 0.9, ["linear"]),
        ((Modality.VECTOR,), 1000, 0.9, ["linear"]),
        ((Modality.IMAGE,), 1000, 0.9, []),
        ((Modality.TOKENS,), 1000, 0.0, ["ngrams"]),
        ((Modality.TOKENS,), 10**6, 0.0, ["words"]),
        ((Modality.TOKENS, Modality.NUMBERS), 1000, 0.5, ["ngrams", "characters", "words", "phrases"]),
        ((Modality.EMBEDDING,), 1000, 0.0, ["linear", "embedding"]),
    ],
)
def test_proposals_suit_the_data_and_go_on_while_the_family_has_weight(proposed_by, modalities, rows, weight, names):
    assert proposed_by(LinearLearner, DataSummary(rows, modalities, 1, 10), weight) == names
