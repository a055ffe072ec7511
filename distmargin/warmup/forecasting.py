"""Record the order in which typical fits call kernels: `make forecast`."""

import pkgutil
from pathlib import Path

from dask.system import CPU_COUNT

from distmargin.compute.jit import kernel_forecast
from distmargin.compute.jit.kernel_forecast import Call
from distmargin.warmup.building import NATIVE, warm_up
from distmargin.warmup.exercises import typical_fits


def main() -> None:
    fits = [
        [Call.of(pkgutil.resolve_name(need.kernel), need.signature) for need in needs]
        for needs in warm_up(list(typical_fits()), [NATIVE], CPU_COUNT)
    ]
    Path(kernel_forecast.__file__).with_suffix(".json").write_text(kernel_forecast.to_text(fits))


if __name__ == "__main__":
    main()
