"""Linear models on fixed features: the family `linear` on n-grams, and `kernels` on random convolutions."""
