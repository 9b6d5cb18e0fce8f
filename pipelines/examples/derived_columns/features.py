"""`derive` gets a batch of every raw column as a tensor, and returns more columns."""

import tensorflow as tf


def derive(columns: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    # Dates are seconds since 1970.
    minutes = (columns["arrival"] - columns["departure"]) / 60
    return {
        "scheduled_minutes": minutes,
        "minutes_per_mile": minutes / columns["distance"],
        "route": columns["origin"] + "-" + columns["dest"],
    }
