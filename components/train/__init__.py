"""Training the first model, and choosing a trained model's threshold or intervals."""
