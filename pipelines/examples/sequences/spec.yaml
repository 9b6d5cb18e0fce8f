# Sequences of varying length. `moves` is inferred as [null, 2], and its padding is masked. Run make_data.py first.
name: strokes
data:
  train: strokes.jsonl
label: turn
