"""Units, and a few huge or tiny entries, in both precisions."""

import jax
import jax.random as jr
import numpy as np
import pytest

import rfx
from rfx import solve

ROWS, COLUMNS = 30, 6
RANDOM = np.random.default_rng(0)
X, WIDE, TEST = (RANDOM.normal(size=shape) for shape in ((ROWS, COLUMNS), (12, 50), (4, 50)))
Y, WEIGHTS = X[:, 0] + RANDOM.normal(size=ROWS), RANDOM.uniform(0.5, 2, ROWS)

both_precisions = pytest.mark.parametrize(
    "dtype", [pytest.param(np.float32, marks=pytest.mark.slow), np.float64]
)
# Their squares are out of range.
HUGE, TINY = {np.float32: 1e22, np.float64: 1e160}, {np.float32: 1e-24, np.float64: 1e-170}


def assert_close(found, expected, dtype, digits=(4, 10)):
    """To this many digits of the largest expected value, in float32 and in float64."""
    tolerance = 10.0 ** -digits[dtype is np.float64] * np.abs(expected).max()
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=0, atol=tolerance, equal_nan=False)


def cast(dtype, *arrays):
    return [np.asarray(array, dtype) for array in arrays]


def ridge_oracle(x, y, ridge, weights):
    """Coefficients and intercept from the normal equations, for well-conditioned columns of any size."""
    x_mean, y_mean = (np.average(values, axis=0, weights=weights) for values in (x, y))
    x, y = np.sqrt(weights)[:, None] * (x - x_mean), np.sqrt(weights) * (y - y_mean)
    sizes = np.hypot(np.abs(x).max(axis=0), np.sqrt(ridge))
    x, penalties = x / sizes, len(x) * (np.sqrt(ridge) / sizes) ** 2
    coef = np.linalg.solve(x.T @ x + np.diag(penalties), x.T @ y) / sizes
    return coef, y_mean - x_mean @ coef


def three_solvers(dtype, x, y, ridge, weights):
    x, y, weights = cast(dtype, x, y, weights)
    fit = solve.lstsq(x, y, np.asarray(ridge, dtype), weights, intercept=True)
    path = solve.ridge_path(x, y, np.array([ridge, 0], dtype), weights, intercept=True)
    streamed = solve.streaming_lstsq([(x, y, weights)], float(ridge), intercept=True)
    assert fit.status == path.status == streamed.status == "ok"
    return [(fit.coef, fit.intercept), (path.coef[0], path.intercept[0]), (streamed.coef, streamed.intercept)]


@both_precisions
def test_ridge_fits_follow_the_units_of_inputs_targets_and_weights(dtype):
    huge, tiny = HUGE[dtype], TINY[dtype]
    units = [
        (huge, 1, tiny),
        (tiny, 1, huge),
        (1, huge, huge),
        (1, tiny, tiny),
        (1, 1, np.finfo(dtype).max / 4),
    ]
    coef, intercept = ridge_oracle(X, Y, 0.1, WEIGHTS)
    for x_unit, y_unit, weight_unit in units:
        ridge = 0.1 * float(weight_unit) * x_unit * x_unit
        for found in three_solvers(dtype, X * x_unit, Y * y_unit, ridge, WEIGHTS * weight_unit):
            assert_close(found[0], coef * y_unit / x_unit, dtype)
            assert_close(found[1], intercept * y_unit, dtype)


@both_precisions
def test_a_ridge_that_dwarfs_the_design_keeps_the_digits_of_the_coefficients(dtype):
    for x_unit, ridge in [(1, 1e16), (1, HUGE[dtype]), (TINY[dtype], 1)]:
        for coef, _ in three_solvers(dtype, X * x_unit, Y, ridge, WEIGHTS):
            assert_close(coef, ridge_oracle(X * x_unit, Y, ridge, WEIGHTS)[0], dtype)


@both_precisions
def test_columns_of_very_different_sizes_each_get_their_coefficient(dtype):
    sizes = HUGE[dtype] ** np.array([-0.5, 0.2, 0, 0.5, -0.2, 0.1])
    for coef, _ in three_solvers(dtype, X * sizes, Y, 1e-3, WEIGHTS):
        scale = np.hypot(sizes, 1e-3**0.5)
        assert_close(coef * scale, ridge_oracle(X * sizes, Y, 1e-3, WEIGHTS)[0] * scale, dtype)


@both_precisions
def test_huge_copies_and_constants_are_not_mined_for_their_rounding(dtype):
    size = 1 / np.finfo(dtype).eps.item() ** 1.5
    x = np.c_[X[:, :3], size * X[:, 3], 3 * size * X[:, 3], np.full(ROWS, size / 3)]
    coef, _ = ridge_oracle(X[:, :4], Y, 0, WEIGHTS)
    for found, _ in three_solvers(dtype, x, Y, 0, WEIGHTS):
        assert_close(found * np.repeat([1, size], 3), [*coef[:3], coef[3] / 10, 0.3 * coef[3], 0], dtype)


@pytest.mark.slow
def test_huge_copies_in_a_wide_design():
    x, y = WIDE.copy(), Y[:12]
    x[:, :2] = 1e20 * x[:, :1] * [1, 3]
    free = np.linalg.svd(WIDE[:, :1])[0][:, 1:].T  # the huge direction costs nothing, so it drops out
    coef = solve.lstsq(x, y).coef
    assert_close(coef[2:], np.linalg.pinv(free @ x[:, 2:]) @ free @ y, np.float64)
    assert_close(x @ coef, y, np.float64)


@both_precisions
def test_a_row_without_weight_has_no_say(dtype):
    x, weights = X.copy(), WEIGHTS.copy()
    x[3], weights[3] = np.finfo(dtype).max / 2, 0
    for coef, _ in three_solvers(dtype, x, Y, 0.1, weights):
        assert_close(coef, ridge_oracle(X, Y, 0.1, weights)[0], dtype)


@pytest.mark.slow
def test_one_very_heavy_row_acts_as_a_constraint():
    weights = np.r_[np.ones(ROWS - 1), 1e24]
    system = np.block([[X.T @ X, X[-1:].T], [X[-1:], np.zeros((1, 1))]])
    expected = np.linalg.solve(system, np.r_[X.T @ Y, Y[-1]])[:-1]
    assert_close(solve.lstsq(X, Y, weights=weights).coef, expected, np.float64)


@pytest.mark.slow
@both_precisions
def test_standard_errors_and_leave_one_out_in_any_units(dtype):
    hat = X @ np.linalg.pinv(X)
    residual = Y - hat @ Y
    se = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * (residual @ residual) / (ROWS - COLUMNS))
    for unit in (HUGE[dtype], TINY[dtype]):
        fit = solve.lstsq(*cast(dtype, X * unit, Y * unit), equilibrate=False, standard_errors=True)
        assert_close(fit.se, se, dtype)
        assert fit.method == "qr" and fit.condition == pytest.approx(np.linalg.cond(X), rel=0.2)
        path = solve.ridge_path(*cast(dtype, X * unit, Y, [0, HUGE[dtype]], np.ones(ROWS)), intercept=True)
        full = np.c_[X, np.ones(ROWS)] @ np.linalg.pinv(np.c_[X, np.ones(ROWS)])
        assert_close(path.loo[0], np.mean(((Y - full @ Y) / (1 - np.diag(full))) ** 2), dtype)
        assert_close(path.dof, [COLUMNS + 1, COLUMNS + 1 if unit > 1 else 1], dtype)


def test_what_the_precision_cannot_hold_is_named():
    fit = solve.lstsq(X * 1e-200, Y * 1e200, equilibrate=False, standard_errors=True)
    assert fit.status == "overflow" and np.isnan(fit.coef).all()
    for arguments in ({"ridge": 1e40}, {"weights": np.full(ROWS, 1e-50)}):
        with pytest.raises(rfx.UsageError, match="float32 cannot hold"):
            solve.lstsq(*cast(np.float32, X, Y), **arguments)


@pytest.mark.slow
def test_the_gram_route_leaves_tiny_and_huge_targets_to_the_qr():
    x, y = (np.random.default_rng(1).normal(size=shape) for shape in ((300, 128), 300))
    x[150:] *= 1e5  # so that the sums would have to hand over to the QR
    expected = np.linalg.solve(x.T @ x + 300 * 0.1 * np.eye(128), x.T @ y)
    for unit in (1e160, 1e-170):
        fit = solve.streaming_lstsq([(x[:150], y[:150] * unit), (x[150:], y[150:] * unit)], 0.1)
        assert_close(fit.coef / unit, expected, np.float64)


@pytest.mark.parametrize(
    ("dtype", "widths"),
    [(np.float64, [3, 10, 50]), pytest.param(np.float32, list(range(20, 51)), marks=pytest.mark.slow)],
    ids=["few", "every"],
)
def test_width_path_in_any_units_and_beside_one_huge_column(dtype, widths):
    y, huge, tiny = Y[:12], HUGE[dtype], TINY[dtype]
    coefs = [np.linalg.lstsq(WIDE[:, :width], y)[0] for width in widths]
    expected = np.array([TEST[:, : len(coef)] @ coef for coef in coefs])
    for x_unit, y_unit in [(huge, 1), (tiny, 1), (1, huge), (1, tiny), (tiny, tiny)]:
        path = solve.width_path(*cast(dtype, WIDE * x_unit, y * y_unit, TEST * x_unit), widths=widths)
        assert path.status == "ok" and not path.used_svd.any()
        assert_close(path.test, expected * y_unit, dtype)
        assert_close(path.coef_norm, np.array([np.linalg.norm(c) for c in coefs]) * y_unit / x_unit, dtype)
    sizes = np.r_[np.full(49, tiny), huge]
    path = solve.width_path(*cast(dtype, WIDE * sizes, y, TEST * sizes), widths=widths)
    assert_close(path.test[:-1], expected[:-1], dtype)


@pytest.mark.slow
def test_ridge_surface_of_relu_features_in_any_units():
    features, ridges = rfx.features.relu(jr.key(0), dim=COLUMNS, width=80), np.array([0, 0.1])
    z, test = np.asarray(features(X[:26])), np.asarray(features(X[26:]))

    def surface(unit, ridges):
        return solve.ridge_surface(
            X[:26] * unit, Y[:26], X[26:] * unit, widths=[80], ridges=ridges, features=features
        )

    inverses = np.linalg.inv(z @ z.T + 26 * ridges[:, None, None] * np.eye(26))
    duals = inverses @ Y[:26]
    for unit in (1e150, 1e-150):
        found = surface(unit, ridges * unit**2)
        assert_close(found.test[0], duals @ z @ test.T, np.float64)
        assert_close(found.loo[0], np.mean((duals / np.einsum("rii->ri", inverses)) ** 2, axis=1), np.float64)
    swamped = surface(1e-100, ridges)
    assert_close(swamped.test[0, 1], 1e-200 * Y[:26] @ z @ test.T / 2.6, np.float64)
    assert_close(swamped.loo[0, 1], np.mean(Y[:26] ** 2), np.float64)


@pytest.mark.slow
@both_precisions
def test_kernel_ridge_and_gradient_descent_in_any_units(dtype):
    gram, y = WIDE @ WIDE.T, Y[:12]
    for unit in (HUGE[dtype], TINY[dtype]):
        fit = solve.kernel_ridge(*cast(dtype, gram * unit, y, 0.1 * unit))
        assert fit.method == "cholesky"
        assert_close(fit.coef, np.linalg.solve(gram + 1.2 * np.eye(12), y) / unit, dtype)
    with jax.enable_x64(dtype is np.float64):
        descend = jax.jit(lambda x, y: solve.gradient_descent(x, y, steps=[300]))
        for x_unit, y_unit in [(HUGE[dtype], 1), (TINY[dtype], 1), (1, HUGE[dtype]), (TINY[dtype],) * 2]:
            path = descend(*cast(dtype, X * x_unit, Y * y_unit))
            assert path.status == "ok"
            assert_close(path.coef[0], np.linalg.lstsq(X, Y)[0] * y_unit / x_unit, dtype)


def test_one_huge_entry_does_not_hide_an_asymmetric_gram_matrix():
    with pytest.raises(rfx.UsageError, match="not symmetric"):
        solve.kernel_ridge([[1e12, 0, 0], [0, 1, 0.5], [0, 0, 1]], np.ones(3))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "huge"), [(np.float32, 1e25), (np.float64, 1e170)])
def test_a_network_that_overflows_says_so(dtype, huge):
    x = np.random.default_rng(0).normal(size=(9, 2))
    for inputs, targets in [(huge, 1), (1, huge), (1 / huge, 1)]:
        rows = (x * inputs).astype(dtype)
        fit = rfx.solve.network(
            jax.random.key(0), rows, (x[:, 0] * targets).astype(dtype), width=4, steps=[3]
        )
        assert (fit.status == "ok") == (max(inputs, targets) == 1)
