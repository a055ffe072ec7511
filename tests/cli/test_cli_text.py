"""The commands on a column of free text."""

import pandas as pd
from naive_text import messages


def test_a_model_that_reads_words_predicts_on_new_texts(run):
    for name, seed in ("train.csv", 0), ("new.csv", 1):
        notes, labels, _ = messages(300, seed=seed)
        pd.DataFrame({"note": notes, "label": labels}).to_csv(name, index=False)
    run("train train.csv --label label --algorithm linear-svm --output model.dmm")
    run("predict model.dmm new.csv --output predicted.csv")
    assert (pd.read_csv("predicted.csv").prediction == labels).mean() > 0.85
