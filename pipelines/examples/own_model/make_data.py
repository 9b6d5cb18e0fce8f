"""Write wine.csv here, from the Wine data of M. Forina, S. Aeberhard and others (UCI) that scikit-learn ships."""

from pathlib import Path

from sklearn.datasets import load_wine

load_wine(as_frame=True).frame.to_csv(Path(__file__).with_name("wine.csv"), index=False)
