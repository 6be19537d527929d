"""The whole job without rfx: Fashion-MNIST from its files, the careful NumPy loop, and a figure."""

import gzip
import sys
from pathlib import Path

import by_hand
import numpy as np
from matplotlib.figure import Figure

folder, out, replicates, *given = sys.argv[1:]
widths, random = list(map(int, given)), np.random.default_rng(0)
x, y, test_x, test_y = (
    np.frombuffer(gzip.decompress(Path(folder, f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset)
    for part in ("train", "t10k")
    for name, offset in ((f"{part}-images-idx3", 16), (f"{part}-labels-idx1", 8))
)
test = test_x.reshape(-1, 784)[:1000] / 255, np.eye(10)[test_y[:1000]]
losses = []
for _ in range(int(replicates)):
    chosen = random.choice(len(y), 500, replace=False)
    rows = (x.reshape(-1, 784)[chosen] / 255, np.eye(10)[y[chosen]], *test)
    losses.append(by_hand.cholesky_widths(rows, *by_hand.draw_fourier(random, 784, widths[-1], 5.0), widths))
low, median, high = np.quantile(losses, [0.25, 0.5, 0.75], axis=0)
figure = Figure()
axes = figure.add_subplot(xscale="log", yscale="log", xlabel="width", ylabel="test loss")
axes.plot(widths, median)
axes.fill_between(widths, low, high, alpha=0.2)
figure.savefig(Path(out, "by_hand.png"), dpi=170)
np.save(Path(out, "by_hand.npy"), losses)
