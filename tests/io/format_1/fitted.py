# fmt: off
import beliefkit as bk

parameters = {"drift": 1.0, "noise": 1.0}
columns = {"observation": "east"}


def build(drift, noise):
    return bk.Model(bk.Motion(1, noise_cov=drift), bk.Sensor(1, noise_cov=noise)), bk.Gaussian([0], 4)


# Fitted by beliefkit.
fitted = {
    'drift': 0.07015665573762789,
    'noise': 1.1714705263628418,
}
