"""The report's parts on what a booster chose, and on what it found in text."""

from collections.abc import Iterator
from typing import Any

from distmargin.estimators.access import class_order, telling_words
from distmargin.report._markup import Markup, folded_table, part, table, tag
from distmargin.report._names import shown


def plan_parts(model: Any) -> Iterator[Markup]:
    if not hasattr(model, "plan_"):
        return
    plan = [(name, shown(value)) for name, value in model.plan_.items()]
    about = "A new estimator with these parameters trains as this one did, without any trial."
    yield part("Plan", tag("p", about), table(["Parameter", "Value"], plan, n_texts=2))
    trials = [
        (
            tag("b" if each.is_kept else "span", each.choice),
            "kept" if each.is_kept else "left",
            each.reason,
        )
        for each in model.trials_.itertuples()
    ]
    if trials:
        headings = ["Choice", "Outcome", "Reason"]
        yield part("Why each choice was made", table(headings, trials, n_texts=3))


def word_parts(model: Any) -> Iterator[Markup]:
    for column, words in telling_words(model).items():
        rows = [(model.classes_[each], ", ".join(words[each])) for each in class_order(model)]
        listed = folded_table(["Class", "Words, the strongest first"], rows, "classes", n_texts=2)
        yield part(f"Most telling words in {column}", listed)
