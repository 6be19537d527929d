"""The image data sets."""

import os
from importlib import resources
from pathlib import Path

import numpy as np

from rfx._errors import UsageError
from rfx.data import _download, _idx
from rfx.data._dataset import About, Dataset

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
_MNIST_DIGESTS = (
    "md5:6bbc9ace898e44ae57da46a324031adb",
    "md5:a25bea736e30d166cdddb491f175f624",
    "md5:2646ac647ad5339dbf082846283269ea",
    "md5:27ae3e4e09519cfbb04c329615203637",
)
_FASHION_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
_FASHION_DIGESTS = (
    "sha256:c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "sha256:bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "sha256:5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "sha256:0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)


def digits() -> Dataset:
    """The 1,797 handwritten 8 × 8 digits of Alpaydin and Kaynak (CC BY 4.0), which come with rfx.

    Examples:
        >>> x, y, test_x, test_y = rfx.data.digits().split(jr.key(0), 100, 50)
        >>> x.shape, y.shape
        ((100, 64), (100, 10))
    """
    with resources.as_file(resources.files("rfx.data") / "digits.csv.gz") as path:
        rows = np.loadtxt(path, np.uint8, delimiter=",")
    datasheet = {
        "origin": "Optical Recognition of Handwritten Digits (Alpaydin and Kaynak 1998, UCI Machine Learning "
        "Repository), as scikit-learn distributes it.",
        "licence": "CC BY 4.0.",
        "composition": "1,797 images of 8 × 8 pixels in 10 classes.",
        "preprocessing": "Pixel counts are divided by 16; labels are one-hot.",
        "limits": "Writers are few and are not recorded, so training and test rows share writers.",
    }
    about = About(tuple(datasheet.items()))
    return Dataset(
        rows[:, :64],
        rows[:, 64],
        classes=tuple("0123456789"),
        image_shape=(8, 8),
        _divisor=16.0,
        _about=about,
    )


def mnist(path: str | os.PathLike[str] | None = None) -> Dataset:
    """MNIST, from a folder of the four IDX files, gzipped or not. Without one it is downloaded, once.

    Any images in the same four files will do.

    Examples:
        >>> rfx.data.mnist("/usr/share/datasets/fashion-mnist").image_shape
        (28, 28)
    """
    folder = path or _download.fetch("mnist", _MNIST_URL, dict(zip(FILES, _MNIST_DIGESTS, strict=True)))
    return _from_idx(
        folder, "MNIST (LeCun, Cortes and Burges)", "See the data set's own terms.", checked=not path
    )


def fashion_mnist(path: str | os.PathLike[str] | None = None) -> Dataset:
    """Fashion-MNIST, found as `mnist` is.

    It is by [Xiao, Rasul and Vollgraf (2017)](https://arxiv.org/abs/1708.07747). Debian's
    `dataset-fashion-mnist` has its files.

    Examples:
        >>> rfx.data.fashion_mnist("/usr/share/datasets/fashion-mnist").dim
        784
    """
    folder = path or _download.fetch(
        "fashion_mnist", _FASHION_URL, dict(zip(FILES, _FASHION_DIGESTS, strict=True))
    )
    return _from_idx(folder, "Fashion-MNIST (Xiao, Rasul and Vollgraf 2017)", "MIT.", checked=not path)


def _from_idx(path: str | os.PathLike[str], name: str, licence: str, *, checked: bool) -> Dataset:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder: set data.path to the one that holds {', '.join(FILES)}.")
    found = {file: _idx.find(folder, file) for file in FILES}
    if absent := [file for file, place in found.items() if place is None]:
        raise UsageError(
            f"{folder} lacks {', '.join(absent)} (gzipped or not): put them there, or change data.path."
        )
    x, y, test_x, test_y = (
        _idx.read(Path(str(place)), 3 if "images" in file else 1) for file, place in found.items()
    )
    for images, labels, part in ((x, y, "train"), (test_x, test_y, "t10k")):
        if len(images) != len(labels):
            raise UsageError(
                f"{folder} has {len(images):,} {part} images but {len(labels):,} labels: the files do not "
                "belong together."
            )
    if x.shape[1:] != test_x.shape[1:]:
        raise UsageError(
            f"{folder} has training images of {x.shape[1:]} but test images of {test_x.shape[1:]}: the files "
            "do not belong together."
        )
    classes = tuple(map(str, range(int(max(y.max(), test_y.max())) + 1)))
    datasheet = {
        "origin": f"{name}, verified by digest."
        if checked
        else f"The IDX files in the folder {folder.name}, given as {name}.",
        "licence": licence,
        "composition": (
            f"{len(x):,} training and {len(test_x):,} test images of {x.shape[1]} × {x.shape[2]} "
            f"pixels in {len(classes)} classes."
        ),
        "preprocessing": "Pixels are divided by 255; labels are one-hot.",
        "limits": "Small, centred, grey images, whose test set has been reused for years.",
    }
    flat, test_flat = x.reshape(len(x), -1), test_x.reshape(len(test_x), -1)
    return Dataset(
        flat,
        y,
        test_flat,
        test_y,
        None,
        classes,
        x.shape[1:],
        _divisor=255.0,
        _about=About(tuple(datasheet.items())),
    )
