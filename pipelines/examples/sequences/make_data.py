"""Write strokes.jsonl here: made-up pen strokes of 8 to 40 points, which turn left, turn right or go straight."""

import json
from pathlib import Path

import numpy as np

random = np.random.default_rng(0)
with Path(__file__).with_name("strokes.jsonl").open("w") as file:
    for _ in range(4000):
        turn = random.integers(-1, 2)
        angles = random.uniform(0, 2 * np.pi) + np.cumsum(0.4 * turn + random.normal(0, 0.1, random.integers(8, 41)))
        moves = np.stack([np.cos(angles), np.sin(angles)], axis=1).round(3)
        print(json.dumps({"moves": moves.tolist(), "turn": ("right", "straight", "left")[turn + 1]}), file=file)
