"""What all steps share: the feature contract, errors, storage and step plumbing."""
