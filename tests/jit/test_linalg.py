"""Traced linear algebra, against LAPACK."""

import numpy as np
import pytest
from scipy import linalg

from tests.jit.agreement import assert_agrees, traced

NOISE = np.random.default_rng(1).normal(size=(4, 3))


def tall(x):
    return NOISE + np.outer(x, np.cos(x[:3]))


def square(x):
    return tall(x)[:3]


def positive(x):
    return tall(x).T @ tall(x) + np.eye(3)


def lopsided(x):
    """Its two triangles are of different positive definite matrices."""
    return positive(x) + 0.1 * np.tri(3, k=-1)


CASES = {
    "solve": lambda x: (
        np.linalg.solve(square(x), x[:3]),
        np.linalg.inv(square(x)),
        linalg.solve(NOISE[:3], tall(x).T),
    ),
    "stacks": lambda x: (np.linalg.solve([square(x), positive(x)], x[1:]), np.linalg.det([square(x), positive(x)])),
    "determinants": lambda x: (
        np.linalg.slogdet(square(x)),
        linalg.det(np.c_[tall(x), x**2]),
        linalg.det(x.reshape(2, 2)),
    ),
    "cholesky": lambda x: (np.linalg.cholesky(lopsided(x)), linalg.cholesky(lopsided(x))),
    "symmetric": lambda x: [linalg.solve(lopsided(x), x[:3], assume_a=kind) for kind in ("pos", "sym")],
    "cho_solve": lambda x: linalg.cho_solve(linalg.cho_factor(lopsided(x), lower=True), tall(x).T),
    "triangular": lambda x: [
        linalg.solve_triangular(square(x), x[:3], t, low, low) for t in "NT" for low in (False, True)
    ],
    "lu_solve": lambda x: linalg.lu_solve(linalg.lu_factor(NOISE[1:]), x[:3]),
    "qr": lambda x: (
        np.linalg.qr(tall(x)),
        np.linalg.qr(tall(x).T),
        linalg.qr(tall(x)),
        np.linalg.qr(np.triu(square(x))),
    ),
    "pinv": lambda x: (np.linalg.pinv(tall(x)), linalg.pinv(tall(x).T)),
    "lstsq": lambda x: (np.linalg.lstsq(tall(x), x), linalg.lstsq(tall(x), x)),
    "eigenvalues": lambda x: (np.linalg.eigh(square(x)).eigenvalues, np.linalg.eigvalsh(square(x), "U")),
    "singular values": lambda x: (np.linalg.svd(tall(x))[1], np.linalg.cond(square(x)), np.linalg.matrix_rank(tall(x))),
    "matrix norms": lambda x: [np.linalg.norm(tall(x), order) for order in (None, "fro", "nuc", 1, -1, 2, np.inf)],
    "vector norms": lambda x: [np.linalg.norm(tall(x), order, 1, True) for order in (None, 0, 1, 3, -np.inf)],
    "powers": lambda x: (np.linalg.matrix_power(square(x), 5), np.linalg.matrix_power(square(x), -2)),
    "expm": lambda x: linalg.expm(square(x)),
    "sqrtm": lambda x: linalg.sqrtm(lopsided(x)),
    "logm": lambda x: linalg.logm(lopsided(x)),
    "special": lambda x: (linalg.block_diag(tall(x), x[0], [1, 2]), linalg.toeplitz(x, x[1:]), linalg.circulant(x)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_traced_call_gives_the_values_and_slopes_of_the_real_one(name):
    assert_agrees(CASES[name])


@pytest.mark.parametrize("function", [linalg.expm, linalg.sqrtm, linalg.logm, np.linalg.pinv, np.linalg.inv])
def test_slopes_hold_at_the_identity_where_eigenvalues_repeat(function):
    assert_agrees(lambda x: function(np.eye(2) + x.reshape(2, 2)), np.zeros((1, 4)))


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky, np.linalg.pinv, linalg.sqrtm, linalg.logm])
def test_a_singular_matrix_is_left_to_the_library(function):
    assert traced(lambda x: function(x.reshape(2, 2)))([1, 2, 2, 4]).fault


def test_eigenvectors_are_not_compiled_since_their_signs_are_lapacks_own():
    with pytest.raises(Exception, match="eigenvectors"):
        traced(lambda x: np.linalg.eigh(positive(x))[1] @ x[:3])
