"""Each function gets a dict of preprocessed Keras inputs, by feature, and the number of logits to give."""

import keras


def residual(inputs: dict[str, keras.KerasTensor], outputs: int) -> keras.Model:
    values = keras.layers.Dense(32)(keras.layers.Concatenate()(list(inputs.values())))
    values = values + keras.layers.Dense(32, activation="gelu")(keras.layers.LayerNormalization()(values))
    return keras.Model(inputs, keras.layers.Dense(outputs)(values))


def narrow(inputs: dict[str, keras.KerasTensor], outputs: int) -> keras.Model:
    # A model with a single input gets all the features as one vector.
    return keras.Sequential([keras.layers.Dense(16, activation="tanh"), keras.layers.Dense(outputs)])
