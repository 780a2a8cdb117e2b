"""What an engineer would do without adc-gym: standard features, a scikit-learn model, and margin or equal sampling."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import sparse
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

IMAGE_ENCODER = "vit_small_patch14_dinov2.lvd142m"
IMAGE_SIDE = 112
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH_SIZE = 64
SHARES_OF_BUDGET = np.geomspace(1 / 16, 1, 9)  # The model is fitted again at each.
SCORERS = {
    "accuracy": metrics.accuracy_score,
    "balanced-accuracy": metrics.balanced_accuracy_score,
    "rmse": metrics.root_mean_squared_error,
}


@dataclass(frozen=True)
class Rival:
    """`sampling` is `margin`, over the whole pool, or `equal`. Multilingual text also gets character n-grams."""

    make_model: Callable[[], Any]
    sampling: str
    multilingual: bool = False

    def curve(self, path: Path, budget: int, metric: str, seeds: range) -> pd.DataFrame:
        """A row per seed and number of labels, with the worst and the mean of the sources' test scores."""
        frame = pd.read_parquet(path)
        features = self.features(frame, path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return pd.DataFrame([row for seed in seeds for row in self._play(frame, features, budget, metric, seed)])

    def embeddings(self, frame: pd.DataFrame, path: Path) -> np.ndarray:
        """They are kept beside the data."""
        kept = path.with_suffix(".features.npy")
        if not kept.exists() and "image" in frame:
            np.save(kept, encode_images([io.BytesIO(cell) for cell in frame["image"]]))
        elif not kept.exists():
            name = MULTILINGUAL_ENCODER if self.multilingual else ENGLISH_ENCODER
            np.save(kept, encode_texts(frame["text"].tolist(), name))
        return np.load(kept)

    def features(self, frame: pd.DataFrame, path: Path) -> Any:
        in_pool = (frame["split"] == "train").to_numpy()
        if "image" not in frame and "text" not in frame:
            numbers = pd.get_dummies(frame.drop(columns=["label", "split"])).to_numpy(float)
            return (numbers - numbers[in_pool].mean(0)) / (numbers[in_pool].std(0) + 1e-9)
        embeddings = self.embeddings(frame, path)
        embeddings = normalize(embeddings - embeddings[in_pool].mean(0))
        if not self.multilingual:
            return embeddings
        ngrams = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(3, 5), min_df=2, max_features=50_000, sublinear_tf=True
        )
        ngrams.fit(frame["text"][in_pool])
        return sparse.hstack([ngrams.transform(frame["text"]), embeddings / 2], format="csr")

    def _play(self, frame: pd.DataFrame, features: Any, budget: int, metric: str, seed: int) -> list[dict[str, float]]:
        labels = frame["label"].to_numpy()
        test_rows = np.flatnonzero(frame["split"] == "test")
        unsold = np.random.default_rng(seed).permutation(np.flatnonzero(frame["split"] == "train"))
        if self.sampling == "equal":
            turns = frame.iloc[unsold].groupby("source").cumcount().to_numpy()
            unsold = unsold[turns.argsort(kind="stable")]
        bought = unsold[:0]
        rows = []
        for num_labels in np.round(SHARES_OF_BUDGET * budget).astype(int):
            new, unsold = np.split(unsold, [num_labels - len(bought)])
            bought = np.append(bought, new)
            model = self.make_model().fit(features[bought], labels[bought])
            tested = frame.iloc[test_rows].assign(prediction=model.predict(features[test_rows]))
            scores = [SCORERS[metric](own["label"], own["prediction"]) for _, own in tested.groupby("source")]
            worst = max(scores) if metric == "rmse" else min(scores)
            rows.append({"seed": seed, "budget": num_labels, "worst": worst, "mean": np.mean(scores)})
            if self.sampling == "margin" and num_labels < budget:
                ranked = np.sort(model.predict_proba(features[unsold]))
                margins = ranked[:, -1] - ranked[:, :-1].max(1, initial=0)
                unsold = unsold[margins.argsort(kind="stable")]
        return rows


def encode_images(files: list[Any]) -> np.ndarray:
    """The plain loop: paths or open files in, DINOv2's features out."""
    import timm

    model = timm.create_model(IMAGE_ENCODER, pretrained=True, img_size=IMAGE_SIDE).eval()
    mean = torch.tensor(model.pretrained_cfg["mean"])
    spread = torch.tensor(model.pretrained_cfg["std"])
    features = []
    for first in range(0, len(files), BATCH_SIZE):
        images = [Image.open(file).convert("RGB") for file in files[first : first + BATCH_SIZE]]
        pixels = torch.from_numpy(np.stack([image.resize((IMAGE_SIDE, IMAGE_SIDE)) for image in images]))
        with torch.no_grad():
            features.append(model(((pixels / 255 - mean) / spread).permute(0, 3, 1, 2)))
    return torch.cat(features).numpy()


def encode_texts(texts: list[str], name: str) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name).encode(texts, batch_size=BATCH_SIZE)
