"""Maximum likelihood on a long series, beside statsmodels. Both give estimates and standard errors."""

import argparse
import time
import warnings

import numpy as np
from statsmodels.tsa.statespace.structural import UnobservedComponents

import beliefkit as bk

WIDE = 1e6  # The start variance that statsmodels uses.


def level(sensor, process):
    return bk.Model(bk.Motion(1, noise_cov=process), bk.Sensor(1, noise_cov=sensor)), bk.Gaussian([0], WIDE)


def trend(sensor, process, slope):
    motion = bk.Motion([[1, 1], [0, 1]], noise_cov=[process, slope])
    return bk.Model(motion, bk.Sensor([[1, 0]], noise_cov=sensor)), bk.Gaussian([0, 0], WIDE)


CASES = {
    "local level": (level, {"sensor": 4.0, "process": 0.3}),
    "local linear trend": (trend, {"sensor": 4.0, "process": 0.5, "slope": 0.01}),
}


def fastest(work, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def compare(name, build, truth, steps, repeats):
    rng = np.random.default_rng(0)
    model, belief = build(**truth)
    series = model.simulate(bk.Gaussian(belief.mean, 1), steps, rng=rng).observations[:, 0]
    series[1:][rng.random(steps - 1) < 0.1] = np.nan
    start = dict.fromkeys(truth, 1.0)

    def ours():
        return bk.fit(build, start, series, predict_first=False)

    def theirs():
        result = UnobservedComponents(series, name).fit(list(start.values()), disp=False)
        return result.params, result.bse

    fit, (values, errors) = ours(), theirs()
    assert fit.converged
    np.testing.assert_array_less(np.abs(list(fit.parameters.values()) - values), 0.05 * errors)
    mine, peer = fastest(ours, repeats), fastest(theirs, repeats)
    times = f"{mine * 1e3:.1f} ms | {fit.evaluations} | {peer * 1e3:.0f} ms"
    print(f"| {name}, {steps:,} steps | {times} | {peer / mine:.1f}× | 5× |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    warnings.simplefilter("ignore")
    print("| Fit | beliefkit | Evaluations | statsmodels | Ratio | Target |\n|---|---|---|---|---|---|")
    for name, (build, truth) in CASES.items():
        compare(name, build, truth, 10_000, 1 if quick else 7)


if __name__ == "__main__":
    main()
