"""Damage model files and checkpoints, use them, and print whatever is not a clear error.

Run as `python tests/fuzz.py CASES_PER_FILE [SEED [ESTIMATOR...]]`. It is a program, so that it can
cap its own memory and time, and so that a crash in a kernel ends only itself.
"""

import functools
import io
import json
import logging
import operator
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from samples import BOOSTERS, numbers

import distmargin
from distmargin.xgboost import XGBMarginClassifier

MEMORY_BYTES, CPU_SECONDS = 2**30, 20  # for one case
MACHINES = [distmargin.LinearMultiSVC, distmargin.KernelMultiSVC, distmargin.KernelMarginClassifier]
ESTIMATORS = {each.__name__: each for each in [*BOOSTERS, *MACHINES, XGBMarginClassifier]}
RECIPES = [
    ("word scores", "note"),
    ("time of day", "when"),
    ("statistics", "kind", "b"),
    ("count", "kind"),
    ("difference", "a", "b"),
    ("copy", "a"),
]
DERIVING = ESTIMATORS["derived"] = functools.partial(
    distmargin.MarginBoostClassifier, derived_features=RECIPES
)

X, Y = numbers(80, n_classes=5)
ROWS = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(list("pqrst"))[(Y + 1) // 2]})
RICH_ROWS = ROWS.assign(
    note=[f"word{label} and {row % 7}" for row, label in enumerate(Y)],
    when=pd.date_range("2024-03-20", periods=len(Y), freq="7h", tz="Europe/Paris"),
)

ODD_VALUES = [None, True, 0, -1, 1, 2**27, 2**31, 10**30, 0.5, 1e308, float("nan"), "", "x", [], {}]
JSON_CHANGES = {
    **{f"= {value!r}": lambda _, value=value: value for value in ODD_VALUES},
    "nested": lambda old: [old],
    "doubled": lambda old: old * 2,
    "plus one": lambda old: old + 1,
    "reversed": lambda old: old[::-1],
    "shortened": lambda old: old[1:],
}
ARRAY_CHANGES = {
    "emptied": lambda old: old[:0],
    "shortened": lambda old: old[:-1],
    "doubled": lambda old: np.concatenate([old, old]),
    "widened": lambda old: np.concatenate([old, old], axis=-1),
    "narrowed": lambda old: old[:, :-1],
    "reversed": lambda old: old[::-1],
    "transposed": lambda old: old.T,
    "zeroed": np.zeros_like,
    "as float16": lambda old: old.astype(np.float16),
    "as objects": lambda old: old.astype(object),
    "byte-swapped": lambda old: old.astype(old.dtype.newbyteorder()),
}
ODD_CELLS = {
    "f": lambda dtype: [0, -1, np.nan, np.inf, np.finfo(dtype).max, np.finfo(dtype).tiny],
    "i": lambda dtype: [0, -1, 1, 3, -4, 255, np.iinfo(dtype).min, np.iinfo(dtype).max],
    "u": lambda dtype: [0, 1, np.iinfo(dtype).max],
    "b": lambda dtype: [False, True],
}


def places(value, path=()):
    """Every path into a JSON value, with only the first item of each list."""
    if isinstance(value, dict | list):
        for key in (
            value if isinstance(value, dict) else range(len(value))[: 1 + 2 * (len(value) <= 3)]
        ):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def change_header(content, draw):
    header = json.loads(content)
    *parents, key = draw.choice(list(places(header)))
    parent = functools.reduce(operator.getitem, parents, header)
    name = draw.choice([*JSON_CHANGES, "deleted"])
    if name == "deleted":
        del parent[key]
    else:
        parent[key] = JSON_CHANGES[name](parent[key])
    return f"{[*parents, key]} {name}", json.dumps(header).encode()


def change_array(content, draw):
    array = np.load(io.BytesIO(content))
    if draw.random() < 0.5 or not array.size:
        name = draw.choice(list(ARRAY_CHANGES))
        array = ARRAY_CHANGES[name](array)
    else:
        cell = draw.choice([0, -1, draw.randrange(array.size)])
        odd = draw.choice(ODD_CELLS[array.dtype.kind](array.dtype))
        array.flat[cell] = np.array(odd).astype(array.dtype)  # 255 wraps in int8
        name = f"cell {cell} = {array.flat[cell]}"
    np.save(stream := io.BytesIO(), array)
    return name, stream.getvalue()


def change_bytes(content, draw):
    # Half fall where the structure is: an array's header, or a zip's directory.
    start = draw.choice(
        [draw.randrange(len(content))] * 2
        + [draw.randrange(80)]
        + [len(content) - draw.randrange(1, 80)]
    )
    noise = draw.choice([draw.randbytes(1), draw.randbytes(8), b"\xff" * 4, b"\0" * 4])
    rest = draw.choice([content[start + len(noise) :]] * 3 + [content[start:], None])
    if rest is None:
        return f"cut at {start}", content[:start]
    return f"{noise.hex()} at {start}", content[:start] + noise + rest


def damage(content, draw):
    """A description, the damaged file, and whether its checksums were made to match."""
    if draw.random() < 0.2:
        return *change_bytes(content, draw), False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    while True:
        target = draw.choice(["header.json", draw.choice(list(members))])
        change = change_header if target == "header.json" else change_array
        try:
            name, changed = draw.choice([change] * 9 + [change_bytes])(members[target], draw)
            break
        except (TypeError, LookupError):  # that change does not apply to that value
            continue
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for member, each in {**members, target: changed}.items():
            archive.writestr(member, each)
    return f"{target} {name}", stream.getvalue(), True


def make(estimator, **options):
    if estimator in MACHINES:
        kernel = {} if estimator is MACHINES[0] else {"n_components": 12}
        options |= {"max_iter": 4, "tol": 1e-9, "standardize": True, **kernel}
    else:
        options |= {"n_estimators": 3, "max_leaf_nodes": 5, "early_stopping": True}
    return estimator(n_jobs=1, verbose=False, **options)


def use_model(rows, path, goes_on):
    model = distmargin.load(path)
    scores = model.decision_function(rows)
    assert np.isin(model.predict(rows), model.classes_).all()
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(rows).shape == (len(rows), len(model.classes_))
    if goes_on:
        model.save(path)
        effort = {"max_iter": 2} if type(model) in MACHINES else {"n_estimators": 4}
        model.set_params(warm_start=True, n_jobs=1, verbose=False, **effort).fit(rows, Y)
    return scores


def use_checkpoint(estimator, rows, path, _):
    return make(estimator, checkpoint=path).fit(rows, Y).decision_function(rows)


def is_clear(error):
    """Whether the package raised it on purpose."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(last.filename).is_relative_to(Path(distmargin.__file__).parent)
    return isinstance(error, ValueError | FloatingPointError) and is_ours and "raise " in last.line


def cap():
    """Past these, allocations fail and the system ends the process."""
    limits = {resource.RLIMIT_CPU: int(time.process_time()) + CPU_SECONDS}
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = psutil.Process().memory_info().data + MEMORY_BYTES
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def sound_files(estimator, path):
    rows = RICH_ROWS if estimator is DERIVING else ROWS
    make(estimator).fit(rows, Y).save(path)
    yield "model", path.read_bytes(), functools.partial(use_model, rows)
    if estimator is not XGBMarginClassifier:
        for kind, callbacks in ("checkpoint", [lambda p: p.round == 2]), ("last checkpoint", []):
            path.unlink()
            make(estimator, checkpoint=path, callbacks=callbacks).fit(rows, Y)
            yield kind, path.read_bytes(), functools.partial(use_checkpoint, estimator, rows)


def main(n_cases, seed=0, *names):
    warnings.simplefilter("ignore")
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        path, files = Path(folder, "file"), []
        for name in names or ESTIMATORS:
            for kind, content, use in sound_files(ESTIMATORS[name], path):
                files.append((f"{name} {kind}", content, use, use(path, True)))
        # Every kernel is compiled by now, so the caps are on the damage alone.
        for title, content, use, expected in files:
            for number in range(int(n_cases)):
                draw = random.Random(f"{seed} {title} {number}")
                change, damaged, is_resealed = damage(content, draw)
                print(f"{title}: {change}", end=" -> ", flush=True)
                path.write_bytes(damaged)
                cap()
                try:
                    scores = use(path, draw.random() < 0.5)
                    print(
                        "used" if is_resealed or np.allclose(scores, expected) else "FAULT: wrong"
                    )
                except Exception as error:
                    last = traceback.extract_tb(error.__traceback__)[-1]
                    fault = f"FAULT: {error!r:.200} at {last.filename}:{last.lineno}"
                    print("refused" if is_clear(error) else fault)


if __name__ == "__main__":
    main(*sys.argv[1:])
