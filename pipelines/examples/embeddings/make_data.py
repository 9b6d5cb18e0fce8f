"""Write embeddings.npz here: made-up 768-wide vectors, scattered around one centre for each of 93 classes."""

from pathlib import Path

import numpy as np

random = np.random.default_rng(0)
centres = random.standard_normal((93, 768), np.float32)
topic = random.integers(93, size=4000)
embedding = centres[topic] + 3 * random.standard_normal((4000, 768), np.float32)
np.savez(Path(__file__).with_name("embeddings.npz"), embedding=embedding, topic=topic[:, None])
