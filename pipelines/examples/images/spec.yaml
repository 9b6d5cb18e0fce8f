# Image files in one folder per class. The reader names the two columns `image` and `label`. Run make_data.py first.
name: digits
data:
  train: digits
label: label
