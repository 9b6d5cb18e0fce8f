"""How far the metrics would move on another sample of rows: confidence intervals, and the design effect.

The intervals are from a Poisson bootstrap: a resample draws how often each row counts. Of a large split only some rows
are kept, and each is drawn as often as all the rows that it stands for, so the spread is that of the whole split.

Rows of one key, or close in time, have correlated errors. So groups are resampled too: the wider interval holds.
"""

import numpy as np
from scipy import signal, sparse, stats

from shapeline.components.lib.artifacts.metrics import METRIC_INFO, WITH_TARGETS, Difference, Scores

from .metrics import AREAS, Ranking, is_quick_to_rank, mean_areas, one_hot, running_metrics, score
from .scored_rows import ScoredRows

RESAMPLES = 400
LEVEL = 0.95
_ROWS_RANGE = (2_000, 20_000)
_OUTPUTS_PER_RESAMPLE = 200_000
_MOST_GROUPS = 1_000
"""More keys are pooled at random, which leaves the groups independent and bounds the work."""
_BLOCKS_RANGE = (10, 30)
_FEWEST_BLOCKS = 5
_MOST_COLUMNS = 10


def _subsample(rows: ScoredRows, random: np.random.Generator) -> tuple[ScoredRows, np.ndarray]:
    """Keep some rows, stratified by class, and give how many rows each represents."""
    most = int(np.clip(_OUTPUTS_PER_RESAMPLE // rows.outputs.shape[1], *_ROWS_RANGE))
    if len(rows) <= most:
        return rows, np.ones(len(rows))
    classes = rows.labels if rows.labels.ndim == 1 else np.zeros(len(rows), int)
    sizes = np.bincount(classes)
    represents = np.maximum(1, sizes[classes] * np.count_nonzero(sizes) / most)
    kept = np.flatnonzero(random.random(len(rows)) * represents < 1)
    return rows[kept], represents[kept]


def _changes(centre: Scores, resamples: list[Scores]) -> dict[str, np.ndarray]:
    return {
        name: np.array([each.get(name) for each in resamples], float) - value
        for name, value in centre.items()
        if value is not None
    }


def _by_row(rows: ScoredRows, split_rows: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    kept, represents = _subsample(rows, random)
    represents *= split_rows / len(rows)
    terms = running_metrics(kept).terms(kept)
    rankings = [Ranking(kept, column) for column in rows.headline_columns] if is_quick_to_rank(rows) else []

    def scores(counts: np.ndarray) -> Scores:
        running, weights = running_metrics(kept), kept.weights * counts
        running.add_terms(terms, weights)
        return running.scores() | (mean_areas([ranking.areas(weights) for ranking in rankings]) if rankings else {})

    return _changes(scores(represents), [scores(random.poisson(represents)) for _ in range(RESAMPLES)])


def _by_group(rows: ScoredRows, groups: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Resample whole groups. Each group's sums are taken once, so no row is left out."""
    count = int(groups.max()) + 1
    members = sparse.csr_array(one_hot(groups, rows.weights, count).T)
    totals = np.bincount(groups, rows.weights, count)
    averaging = sparse.csr_array(one_hot(groups, rows.weights / np.where(totals > 0, totals, 1)[groups], count).T)
    means = {name: averaging @ term for name, term in running_metrics(rows).terms(rows).items()}
    counts = np.vstack([np.ones(count), random.multinomial(count, np.full(count, 1 / count), RESAMPLES)])
    scores = []
    for each in counts:
        running = running_metrics(rows)
        running.add_terms(means, totals * each)
        scores.append(running.scores())
    if is_quick_to_rank(rows):
        by_class = [Ranking(rows, column).resampled_areas(members, counts) for column in rows.headline_columns]
        scores = [own | mean_areas(areas) for own, areas in zip(scores, zip(*by_class, strict=True), strict=True)]
    # A bootstrap of few groups is too narrow, by what Student's t adds to the normal (Hesterberg, 2015).
    effective = max(2.0, totals.sum() ** 2 / np.square(totals).sum())
    tail = (1 + LEVEL) / 2
    widening = np.sqrt(effective / (effective - 1)) * stats.t.ppf(tail, effective - 1) / stats.norm.ppf(tail)
    return {name: widening * changes for name, changes in _changes(scores[0], scores[1:]).items()}


def deviations(rows: ScoredRows, split_rows: int, seed: int) -> dict[str, np.ndarray]:
    """Give each metric's change, or NaN, as [ways to resample, resamples]. `rows` are a sample of `split_rows` rows.

    The same labels and seed give the same resamples, so subtracting two models' deviations pairs them.
    """
    random = np.random.default_rng(abs(seed))
    ways = [_by_row(rows, split_rows, random), *(_by_group(rows, each, random) for each in groupings(rows).values())]
    return {name: np.array([way.get(name, np.full(RESAMPLES, np.nan)) for way in ways]) for name in ways[0]}


def percentile_interval(value: float, changes: np.ndarray) -> tuple[float, float] | None:
    """Give None where resampling shows no spread, as when every row is right."""
    changes = changes[~np.isnan(changes).all(axis=1)]
    if not len(changes):
        return None
    lows, highs = np.nanquantile(changes, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1)
    low, high = lows.min(), highs.max()
    return None if high - low <= 1e-12 * abs(value) else (float(value + low), float(value + high))


def paired_differences(challenger: ScoredRows, rival: ScoredRows, seed: int) -> dict[str, Difference]:
    """Compare two sets of outputs for the same rows, in every metric that ranks models."""
    scores = [score(rows) for rows in (challenger, rival)]
    spreads = [deviations(rows, len(rows), seed) for rows in (challenger, rival)]
    differences = {}
    for name in METRIC_INFO:
        new, old = (each.get(name) for each in scores)
        if new is not None and old is not None and name not in WITH_TARGETS:
            ends = None
            if all(name in each for each in spreads):
                ends = percentile_interval(new - old, spreads[0][name] - spreads[1][name])
            differences[name] = Difference(challenger=new, champion=old, interval=ends or (new - old, new - old))
    return differences


def _within_range(name: str, value: float) -> float:
    if name == "r2":
        return min(value, 1.0)
    return max(0.0, min(value, 1.0) if METRIC_INFO[name].is_share or name in AREAS else value)


def confidence_intervals(
    scores: Scores, rows: ScoredRows, split_rows: int, seed: int
) -> dict[str, tuple[float, float]]:
    changes = deviations(rows, split_rows, seed)
    return {
        name: (_within_range(name, ends[0]), _within_range(name, ends[1]))
        for name, value in scores.items()
        if value is not None and name in changes and (ends := percentile_interval(value, changes[name]))
    }


def _key_groups(keys: np.ndarray) -> np.ndarray | None:
    distinct, groups = np.unique(keys, return_inverse=True)
    return groups % _MOST_GROUPS if 1 < len(distinct) < len(keys) else None


def _time_blocks(times: np.ndarray) -> np.ndarray | None:
    """Cut the rows into blocks of about equal size. Rows of one time stamp stay together."""
    wanted = int(np.clip(np.sqrt(len(times)) / 2, *_BLOCKS_RANGE))
    _, stamps, sizes = np.unique(times, return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / len(times)
    distinct, blocks = np.unique((middles * wanted).astype(int), return_inverse=True)
    return blocks[stamps] if _FEWEST_BLOCKS <= len(distinct) < len(times) else None


def groupings(rows: ScoredRows) -> dict[str, np.ndarray]:
    """Number each row's group from 0, by `key` and by `time`, where the rows have enough of them."""
    found = {
        "key": None if rows.keys is None else _key_groups(rows.keys),
        "time": None if rows.times is None else _time_blocks(rows.times),
    }
    return {name: groups for name, groups in found.items() if groups is not None}


def _intraclass_correlation(values: np.ndarray, groups: np.ndarray) -> float:
    """Estimate by analysis of variance how alike the rows of a group are, pooled over the columns of `values`."""
    sizes, values = np.bincount(groups), values - values.mean(axis=0)
    between = sum(float(np.sum(np.bincount(groups, column) ** 2 / sizes)) for column in values.T)
    within = (np.square(values).sum() - between) / (len(groups) - len(sizes))
    between /= len(sizes) - 1
    typical_size = (len(groups) - sizes @ sizes / len(groups)) / (len(sizes) - 1)
    total = between + (typical_size - 1) * within
    return max(0.0, (between - within) / total) if total > 0 else 0.0


def _autocorrelation(values: np.ndarray, lags: int) -> np.ndarray:
    """Give it for each lag from 1, pooled over the first few columns of `values`."""
    values = values[:, :_MOST_COLUMNS] - values[:, :_MOST_COLUMNS].mean(axis=0)
    sums = signal.fftconvolve(values, values[::-1], axes=0).sum(axis=1)[len(values) - 1 :]
    return sums[1 : lags + 1] / (sums[0] or 1)


def design_effect(rows: ScoredRows, *factors: np.ndarray) -> float:
    """Give the factor by which keys or time inflate the variance of a sum of the factors' products."""
    columns, found, effects = [each.reshape(len(rows), -1) for each in factors], groupings(rows), [1.0]
    if "key" in found:
        # Moulton's factor.
        sizes = np.bincount(found["key"])
        correlation = np.prod([_intraclass_correlation(each, found["key"]) for each in columns])
        effects.append(float(1 + (sizes @ sizes / len(rows) - 1) * correlation))
    if "time" in found and rows.times is not None:
        # Bartlett's formula, over the length of a block.
        order, lags = np.argsort(rows.times, kind="stable"), len(rows) // (found["time"].max() + 1)
        effects.append(1 + 2 * np.prod([_autocorrelation(each[order], lags) for each in columns], axis=0).sum())
    return float(max(effects))
