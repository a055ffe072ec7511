"""The program that every rank runs, for every booster."""

from collections.abc import Iterator

from distmargin.boosting.fitting.diagnosis import diagnose
from distmargin.boosting.fitting.events import Ending, Round, Setup, Start
from distmargin.boosting.fitting.rounds import RoundLoop
from distmargin.boosting.fitting.setup import set_up
from distmargin.boosting.tuning.trial import Measured
from distmargin.compute.comm.collective import Collective
from distmargin.compute.threads import Threads
from distmargin.data.memory import give_back_freed
from distmargin.data.part import RankData
from distmargin.engines.state import Decision


def boost(
    start: Start, data: RankData, collective: Collective, threads: Threads
) -> Iterator[Measured | Decision | Setup | Round | Ending]:
    if start.ending is not None:
        return
    ready = yield from set_up(start, data, collective, threads)
    give_back_freed(len(ready.rows.local))
    yield ready.setup
    loop = RoundLoop(start.algorithm, ready)
    loop.replay(start)
    yield from loop.run()
    warnings = diagnose(
        loop, ready.params, ready.setup.features.bins, start.params.l2_regularization != "auto"
    )
    yield Ending(loop.stop_reason, len(loop.rounds), warnings)
