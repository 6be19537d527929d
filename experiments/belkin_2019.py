"""Double descent with random Fourier or ReLU features.

Belkin, Hsu, Ma and Mandal (2019), "Reconciling modern machine-learning practice and the classical
bias-variance trade-off", PNAS 116(32).

Departures: their Fourier features are complex and these are real cosines, so width counts real columns.
The widths are rfx's own. Training rows are drawn at random. With the default single replicate there is no
interval: six give one, at about six minutes each on two cores.
"""

from pathlib import Path

import _common

import rfx
from rfx.trials import double_descent

# As shares of the training rows.
WIDTHS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 1]
WIDTHS += [1.02, 1.04, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2, 2.4, 3, 3.6, 4.2, 5, 6]
DATA = {"mnist": "MNIST", "fashion_mnist": "Fashion-MNIST"}
FEATURES = {"fourier": {"kind": "fourier", "lengthscale": 5.0}, "relu": {"kind": "relu", "weights": "sphere"}}

if __name__ == "__main__":
    parser = _common.parser(__doc__, "belkin_2019")
    parser.add_argument("--data", choices=DATA, default="mnist")
    parser.add_argument("--idx", metavar="DIR", help="any folder of IDX files, in place of a download")
    parser.add_argument("--features", choices=FEATURES, default="fourier")
    parser.add_argument("--replicates", type=int, help="default: 1, or 6 with --quick")
    parser.add_argument("--memory", help="a bound on the work, such as 8GB")
    options = parser.parse_args()
    options.name += f"-{options.data}-{options.features}"
    n, out = 200 if options.quick else 10_000, _common.folder(options)
    labels = {
        "test_error": "test error (0-1)",
        "test_loss": "test loss",
        "coef_norm": "coefficient norm",
        "train_loss": "training loss",
    }
    run = rfx.sweep(
        double_descent.trial,
        data=getattr(rfx.data, options.data)(options.idx),
        grid={"width": [round(n * share) for share in WIDTHS]},
        params={"n_train": n, "n_test": n, "features": FEATURES[options.features]},
        replicates=options.replicates or (6 if options.quick else 1),
        seed=options.seed,
        memory=options.memory,
        claims={"boundary": "It describes frozen features with no ridge, and not trained networks."},
        out=out,
    )
    panel = {"xscale": "linear", "marks": {"threshold": "interpolation threshold"}}
    panels = [
        {**panel, "show": name, "ylabel": label, "yscale": "linear" if name == "train_loss" else "log"}
        for name, label in labels.items()
    ]
    for test_panel in panels[:2]:
        test_panel["limits"] = {f"kernel_{test_panel['show']}": "kernel limit"}
    panels[1]["cap"] = 50
    estimates = [run.estimate(rfx.reduce.median(name)) for name in run.draws]
    kind = {"fourier": "Fourier", "relu": "ReLU"}[options.features]
    source = Path(options.idx).name if options.idx and options.data == "mnist" else DATA[options.data]
    title = f"Random {kind} features on {source}, {n:,} training rows"
    _common.finish(estimates, run, out, panels=panels, title=title)
