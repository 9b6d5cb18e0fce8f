# 768-wide embeddings with 93 classes. No shape is declared anywhere, and the labels may be a column of shape [N, 1].
# Run make_data.py first.
name: embeddings
data:
  train: embeddings.npz
label: topic
task: multiclass # whole numbers could also be a quantity
