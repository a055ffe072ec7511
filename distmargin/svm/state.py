"""The driver's state of a linear or kernel machine's fit, and its part of a checkpoint."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from distmargin._types import Array
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.part import RankData
from distmargin.data.schema import Schema
from distmargin.model_file import ModelFile, require
from distmargin.svm.model.saving import export_model, finite_array, restore_linear, restore_model
from distmargin.svm.model.space import Model, Space
from distmargin.svm.solvers.newton import ProxHistory
from distmargin.svm.solvers.solving import Certificate, Solution
from distmargin.svm.training import SvmSettings, train


class SvmState:
    """After any round, `model()` is the best so far, and `program()` carries on from it.

    Only the model and Newton's `ProxHistory` outlive an attempt. The next one rebuilds its dual
    variables from those. It proves both bounds anew, since a recomputed partition may hold other
    rows.
    """

    certificate: Certificate
    _space: Space

    def __init__(self, settings: SvmSettings, warm_start: Model | None = None) -> None:
        self._settings, self.n_rounds = settings, 0
        self._latest: Model | tuple[Space, Solution] | None = warm_start
        self._history: ProxHistory | None = None

    def schema(self) -> Schema:
        return self._space.schema

    def program(self) -> Callable[[RankData, Collective, Threads], Iterator[Any]]:
        if self.n_rounds and self.certificate.is_final(self._settings.params):
            return _nothing
        start = self.model() if self._latest else None
        return functools.partial(train, self._settings, start, self._history, self.n_rounds)

    def absorb(self, event: Space | Solution) -> Mapping[str, float] | None:
        if not isinstance(event, Solution):
            self._space = event
            return None
        self._latest, self.certificate = (self._space, event), event.certificate
        self.n_rounds, self._history = self.certificate.n_rounds, event.history
        return {"objective": self.certificate.objective, "duality_gap": self.certificate.gap}

    def model(self) -> Model:
        if isinstance(self._latest, tuple):  # unpacked on demand, since a wide one is slow
            space, solution = self._latest
            self._latest = space.model(solution.coef(len(space.schema.classes)))
        assert self._latest is not None
        return self._latest

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        model = self.model()
        saved, arrays = export_model(model)
        saved["schema"], saved["seed"] = model.schema.to_json(), int(self._settings.params.seed)
        if self._history:
            saved["damping"] = self._history.damping
            arrays |= {"trail_sigmas": self._history.sigmas, "trail_coefs": self._history.coefs}
        return {**saved, **self.certificate._asdict()}, arrays

    def restore(self, saved: dict[str, Any], file: ModelFile) -> None:
        settings, schema = self._settings, Schema.from_json(saved["schema"])
        is_linear = settings.kernel is None
        self._latest = (
            restore_linear(file, schema) if is_linear else restore_model(saved, file, schema)
        )
        if "damping" in saved:
            sigmas = finite_array(file, "trail_sigmas", None)
            coefs = finite_array(file, "trail_coefs", len(sigmas), None, len(schema.classes))
            self._history = ProxHistory(sigmas, coefs, float(saved["damping"]))
            require(self._history.is_plausible(), "its Newton steps are impossible")
        seed, self.n_rounds = int(saved["seed"]), int(saved["n_rounds"])
        bounds = [float(saved[name]) for name in Certificate._fields[1:]]
        are_bounds = all(0 <= each < math.inf for each in bounds) and bounds[-1] > 0
        require(are_bounds and seed >= 0 and self.n_rounds > 0, "its progress is impossible")
        self.certificate = Certificate(self.n_rounds, *bounds)
        self._settings = replace(settings, params=replace(settings.params, seed=seed))


def _nothing(data: RankData, collective: Collective, threads: Threads) -> Iterator[Any]:
    yield from ()
