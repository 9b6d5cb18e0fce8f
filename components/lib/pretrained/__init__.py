"""Pretrained encoders: finding one, running it on text or images, and caching its embeddings."""
