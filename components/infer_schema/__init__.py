"""The schema and the feature contract, inferred or curated."""
