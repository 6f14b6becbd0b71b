"""Strapdown integration, with the sensors' errors in the state. Units are SI, and the world is east-north-up.

Three things are read. A gyro at rest reads its bias. The velocity, which forgets all but the last seconds, stays near
zero, and that gives the tilt. The magnetometer reads the Earth's field, and that gives the heading. Each counts for
less the worse it fits, as if its noise had heavy tails. `samples.py` makes these readings, and the inputs:

    delta_angle, delta_velocity   the gyro's and the accelerometer's integrals over the step
    alignment                     zeros, or an attitude, a field and their error to start afresh from
    coarse_bias                   zeros, or a large bias of the gyro to start afresh from too
    gaps                          the noise densities that missing samples add to the two integrals
    gyro, mag, mag_age            the latest samples; `mag` is zero if there is none of late
    rest_rate                     what the gyro has been reading
    shake                         how far the accelerometer has been from gravity
    cruising                      from 0 to 1, how far the motion is like a vehicle's
    intervals                     the seconds that each of the three readings stands for
"""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.models.model import Model
from beliefkit.models.motion import Motion
from beliefkit.models.sensor import Sensor

STATES = (
    *("qx", "qy", "qz", "qw"),  # From the body to the world.
    *("gyro_bias_x", "gyro_bias_y", "gyro_bias_z"),
    *("gyro_scale_x", "gyro_scale_y", "gyro_scale_z"),  # The share to add to each axis.
    *("velocity_east", "velocity_north", "velocity_up"),
    *("field_north", "field_up"),  # In the magnetometer's unit. Zero while the heading is unknown.
    *("mag_offset_x", "mag_offset_y", "mag_offset_z"),  # Hard iron, and any passing disturbance.
    "mag_delay",  # Behind the gyro.
)
ATTITUDE, BIAS, SCALE, VELOCITY = slice(0, 4), slice(4, 7), slice(7, 10), slice(10, 13)
FIELD, OFFSET, DELAY = slice(13, 15), slice(15, 18), 18
_SIZES = [3, 3, 3, 3, 2, 3, 1]  # Of those parts in a covariance.
GRAVITY = 9.81

# A NOISE or a WALK is the square root of a density, so that no figure depends on the sample rate. They are round
# figures near the best for the logs in benchmarks/imu.py.
GYRO_NOISE = 4e-4
TURN_NOISE = 8e-4  # For each rad/s: the gyro's axes are not quite square.
BIAS_STD, BIAS_WALK = 0.015, 6e-5
SCALE_STD, SCALE_WALK = 0.005, 1e-5
REST_NOISE, USUAL_REST_MISFIT = 4e-4, 0.004
ACCEL_NOISE = 0.01
VELOCITY_MEMORY, USUAL_SPEED = 4.0, 1.0
VELOCITY_NOISE, CRUISING_NOISE = 0.3, 2.5  # A hand soon stops. A vehicle accelerates for many seconds.
LOST_SPEED, LOST_SINKING = 9.0, 0.7  # A tilt that is about 13° off gives these.
LOST_WALK, LOST_MEMORY, LOST_MISFIT = 0.5, 0.2, 10.0  # Then the attitude is freed, and the magnetometer waits.
DELAY_STD = 0.02
# The rest are shares of the field's strength.
MAG_NOISE, USUAL_MISFIT = 0.011, 0.1
SHAKE_NOISE = 6e-4  # For each (m/s²)². Hard motion covers ground, and a room's field varies from place to place.
FIELD_WALK = 2e-4
OFFSET_STD, OFFSET_WALK = 0.002, 1e-3
OFFSET_JUMP = 1.0  # For each share of misfit past the usual.
DISTURBED_WALK = 0.02  # For each share of offset past the usual: the heading and the field are then in doubt.


def strength(field: np.ndarray) -> np.ndarray:
    """Never quite zero, so that it can divide."""
    return np.sqrt(np.sum(field * field, axis=-1) + 1e-60)


def _rate(x: np.ndarray, gyro: np.ndarray) -> np.ndarray:
    return (gyro - x[BIAS]) * (1 + x[SCALE])


def _magnetometer(x: np.ndarray, gyro: np.ndarray, age: float) -> np.ndarray:
    """What it read `age` seconds before the state."""
    then = Rotation.from_quat(x[ATTITUDE]) * Rotation.from_rotvec(-_rate(x, gyro) * (x[DELAY] + age))
    north, up = x[FIELD]
    return then.apply(np.array([0, abs(north), up]), inverse=True) + x[OFFSET]


def _squared_share(x: np.ndarray, vector: np.ndarray) -> float:
    return np.sum(vector * vector) / strength(x[FIELD]) ** 2


def _past_usual(square: float) -> float:
    """A squared share where it is well past the usual misfit, falling smoothly to nothing below that."""
    return square * (square / (square + USUAL_MISFIT**2)) ** 3


def _lost(x: np.ndarray) -> float:
    """From 0 to 1, how far the velocity shows a wrong tilt, as after the gyro was past its range.

    That makes the sensor seem to speed sideways and to sink at once. A vehicle that accelerates does not sink.
    """
    speed, sinking = np.sqrt(np.sum(x[VELOCITY] ** 2) + 1e-12), -x[VELOCITY][2]
    return np.clip(min(speed / LOST_SPEED, sinking / LOST_SINKING) - 1, 0, 1)


def _aligned(x: np.ndarray, alignment: np.ndarray, coarse_bias: np.ndarray) -> np.ndarray:
    """What is known of the gyro's errors and of the delay is kept. With no field to go by, so is the heading."""
    attitude, heading = Rotation.from_quat(alignment[:4]), 0.0
    if not np.any(alignment[4:6] != 0) and x[ATTITUDE][3] < 1:  # The start has no heading to keep.
        change = (Rotation.from_quat(x[ATTITUDE]) * attitude.inv()).as_quat()
        # Rounding has no derivative, so the heading stays an arbitrary origin that no later reading can move.
        heading = np.round(2e3 * np.arctan2(change[2], change[3])) / 1e3
    attitude = Rotation.from_rotvec(np.array([0, 0, heading])) * attitude
    bias = coarse_bias if np.any(coarse_bias != 0) else x[BIAS]
    return np.concatenate([attitude.as_quat(), bias, x[SCALE], np.zeros(3), alignment[4:6], np.zeros(3), x[DELAY:]])


def move(
    x: np.ndarray,
    dt: float,
    delta_angle: np.ndarray,
    delta_velocity: np.ndarray,
    alignment: np.ndarray,
    coarse_bias: np.ndarray,
) -> np.ndarray:
    if alignment[-1] > 0:
        return _aligned(x, alignment, coarse_bias)
    half_turn = Rotation.from_rotvec((delta_angle - x[BIAS] * dt) * (1 + x[SCALE]) / 2)
    halfway = Rotation.from_quat(x[ATTITUDE]) * half_turn
    gained = halfway.apply(delta_velocity) - np.array([0, 0, GRAVITY * dt])
    velocity = x[VELOCITY] * np.exp(-dt / VELOCITY_MEMORY) + gained
    offset = x[OFFSET] * np.exp(-_lost(x) * dt / LOST_MEMORY)
    return np.concatenate([(halfway * half_turn).as_quat(), x[BIAS], x[SCALE], velocity, x[FIELD], offset, x[DELAY:]])


def move_noise(
    x: np.ndarray,
    dt: float,
    gyro: np.ndarray,
    mag: np.ndarray,
    mag_age: float,
    gaps: np.ndarray,
    alignment: np.ndarray,
    coarse_bias: np.ndarray,
) -> np.ndarray:
    misfit = _squared_share(x, mag - _magnetometer(x, gyro, mag_age - dt)) if np.any(mag != 0) else 0.0
    disturbed = DISTURBED_WALK**2 * _past_usual(_squared_share(x, x[OFFSET]))
    attitude = (GYRO_NOISE**2 + TURN_NOISE**2 * np.sum(_rate(x, gyro) ** 2) + disturbed + gaps[0]) * dt
    attitude += (LOST_WALK * _lost(x)) ** 2 * dt
    bias = BIAS_WALK**2 * dt
    velocity = (ACCEL_NOISE**2 + gaps[1]) * dt
    field = (FIELD_WALK**2 + disturbed) * strength(x[FIELD]) ** 2 * dt
    offset = (OFFSET_WALK**2 + OFFSET_JUMP**2 * _past_usual(misfit)) * strength(x[FIELD]) ** 2 * dt
    if alignment[-1] > 0:
        std, size = alignment[-1], strength(alignment[4:6])
        attitude, field, offset = std**2, (std * size) ** 2, (OFFSET_STD * size) ** 2
        velocity = (std * GRAVITY / 2) ** 2
        bias += BIAS_STD**2 if np.any(coarse_bias != 0) else 0.0
    return np.repeat(np.array([attitude, bias, SCALE_WALK**2 * dt, velocity, field, offset, 0]), _SIZES)


def observe(x: np.ndarray, gyro: np.ndarray) -> np.ndarray:
    return np.concatenate([x[BIAS], x[VELOCITY], _magnetometer(x, gyro, 0.0)])


def observe_noise(
    x: np.ndarray,
    gyro: np.ndarray,
    rest_rate: np.ndarray,
    mag: np.ndarray,
    shake: float,
    cruising: float,
    intervals: np.ndarray,
) -> np.ndarray:
    rest = REST_NOISE**2 * (1 + np.sum((rest_rate - x[BIAS]) ** 2) / USUAL_REST_MISFIT**2) ** 2
    velocity = (VELOCITY_NOISE**2 + cruising * CRUISING_NOISE**2) * (1 + np.sum(x[VELOCITY] ** 2) / USUAL_SPEED**2)
    # The offset soaks up a disturbance quickly, and so is the memory of it.
    misfit = _squared_share(x, mag - _magnetometer(x, gyro, 0.0)) + _past_usual(_squared_share(x, 2 * x[OFFSET]))
    misfit += LOST_MISFIT**2 * _lost(x)
    field = (MAG_NOISE**2 + (SHAKE_NOISE * shake**2) ** 2) * (1 + misfit / USUAL_MISFIT**2) * strength(x[FIELD]) ** 2
    return np.repeat(np.array([rest, velocity, field]) / intervals, 3)


@cache
def model() -> Model:
    """The model, for the readings and inputs that `steps` gives."""
    return Model(Motion(move, move_noise, rotations=[0]), Sensor(observe, observe_noise), STATES)


def start() -> Gaussian:
    """Any attitude, and the errors of a MEMS sensor. The first step aligns it."""
    mean = np.zeros(len(STATES))
    mean[ATTITUDE] = Rotation.identity().as_quat()
    return Gaussian(mean, np.repeat([np.pi, BIAS_STD, SCALE_STD, 0, 0, 0, DELAY_STD], _SIZES) ** 2, rotations=[0])
