from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import rfx
from rfx.trials import variance_law


def laughs(line):
    return "params:\n  a0: &a0 x\n" + "".join(line.format(n=n, m=n - 1) for n in range(1, 11))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (laughs("  a{n}: &a{n} [" + "*a{m}, " * 9 + "]\n"), "aliases copy over"),
        (laughs("  a{n}: &a{n} [[[[*a{m}]]]]\n"), "deeper than the limit"),
        (laughs("  a{n}: " + "${{params.a{m}}}" * 9 + "\n"), "10,000 references"),
        (laughs("  a{n}: " + "${{.a{m}}}" * 9 + "\n"), "10,000 references"),
        ("params: {a: '${params}'}", "leads back to itself"),
        ("a: " + "[" * 5000 + "]" * 5000, "deeper than the limit"),
        ("a: '" + "${" * 5000 + "}" * 5000 + "'", "deeper than the limit"),
        ("a: &a [*a]", "endless"),
        ("a: &a {<<: *a}", "endless"),
        ("a: 1\n" + "#" * 2**20, "over 1 MiB"),
        ("a: " + "9" * 5000, "cannot be read as YAML"),
        ("a: !!bool x", "cannot be read as YAML"),
    ],
    ids=range(12),
)
def test_yaml_past_a_limit_is_refused(cli, content, words):
    Path("study.yaml").write_text(content)
    cli("sweep", "study.yaml").refused(words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["params.a=" + "[" * 999 + "]" * 999], "deeper than the limit"),
        (
            ["experiment=variance_law", "grid.batch=[1e9]", "memory=1GB", "dry_run=true"],
            "One replicate needs",
        ),
        (["experiment=ridge_asymptotics", "params.n=1e9"], "One key gives fewer"),
        (["data=teacher", "params.n_train=1e7", "grid.width=[1e7]"], "One replicate needs at least"),
        (["grid.width=[1e30]"], "1e+30"),
    ],
    ids=range(5),
)
def test_a_command_past_a_limit_is_refused(cli, arguments, words):
    cli("sweep", *arguments).refused(words)


@pytest.mark.parametrize(
    "held", [lambda x: jnp.linalg.cholesky(jnp.outer(x, x)), lambda x: jnp.outer(x, x).sort()]
)
def test_theory_waits_for_the_budget(held):
    called = []

    @rfx.trial(theory=lambda n: called.append(n) or {})
    def trial(rng, *, n):
        return {"x": held(rfx.random.normal(rng["data"], (n,))).sum()}

    with pytest.raises(rfx.UsageError, match="One replicate needs"):
        rfx.sweep(trial, params={"n": 100_000}, replicates=1, seed=0, memory="1GB")
    assert not called


@pytest.mark.parametrize("ratio", [0, 0.3, 1 - 1e-9, 1])
@pytest.mark.parametrize("batch", [1, 2, 7, 64, 1000])
def test_the_variance_law_needs_no_array_of_lags(batch, ratio):
    covariance = ratio ** np.abs(np.subtract.outer(*[np.arange(batch)] * 2))
    assert variance_law.theory(batch, ratio, 1)["exact"].values[1] == pytest.approx(
        covariance.mean(), rel=1e-12
    )
