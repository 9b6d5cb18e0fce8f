# Your own Keras models: one to start from, and one that competes with the built-in candidates. Run make_data.py first.
name: wine
data:
  train: wine.csv
label: target
train:
  model: models.py:residual
search:
  pool: [models.py:narrow]
