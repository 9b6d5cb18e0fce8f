from shapeline.components.lib.pretrained.cache import EmbeddingCache as Embeddings  # noqa # ALIAS
