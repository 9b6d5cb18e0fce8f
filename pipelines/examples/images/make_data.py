"""Write digits/CLASS/N.png here, from the handwritten digits that scikit-learn ships.

They are the Optical Recognition of Handwritten Digits of E. Alpaydin and C. Kaynak, from the UCI repository.
"""

from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

digits = load_digits()
for index, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
    folder = Path(__file__).with_name("digits") / str(digit)
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * 15).astype("uint8")).save(folder / f"{index}.png")
