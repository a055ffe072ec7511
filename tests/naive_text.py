"""The terms of a text as plain strings, and made-up texts to learn from."""

import itertools
import unicodedata

import numpy as np


def words_of(text):
    spaced = ""
    for character in unicodedata.normalize("NFKC", text or "").casefold():
        category = unicodedata.category(character)
        is_wide = unicodedata.east_asian_width(character) == "W"
        if category in ("Zs", "Zl", "Zp", "Cc", "Cf", "Cs"):
            spaced += " "
        elif category[0] in "PS" or (category[0] == "L" and is_wide):
            spaced += f" {character} "
        else:
            spaced += character
    return spaced.split()


def terms_of(text):
    words = words_of(text)
    pairs = [f"pair:{a} {b}" for a, b in itertools.pairwise(["", *words, ""])]
    trigrams = [f"tri:{f' {w} '[i : i + 3]}" for w in words if len(w) > 1 for i in range(len(w))]
    return [f"word:{word}" for word in words] + pairs + trigrams


def messages(n_rows, n_classes=3, seed=0, space=" ", alphabet="abcdefghijklmnopqrstuvwxyz"):
    """Texts, labels and each class's own word, which nine in ten of its texts hold."""
    spelling = np.random.default_rng(0).choice(list(alphabet), (n_classes + 60, 4))
    words = np.array(["".join(each) for each in spelling])
    rng = np.random.default_rng(seed)
    labels = rng.permutation(n_rows) % n_classes
    cells = rng.integers(n_classes, len(words), (n_rows, 5))
    cells[:, 0] = np.where(rng.random(n_rows) < 0.9, labels, cells[:, 0])
    texts = [space.join(row) for row in words[rng.permuted(cells, axis=1)]]
    return texts, labels, words[:n_classes].tolist()
