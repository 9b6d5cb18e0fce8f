"""The base class of a family of models, and the training, caching and mixing that serve any family."""
