"""The input, view and scope of a seeded job, with what plain NumPy makes of them."""

import math

import h5py
import numpy as np


class RandomJob:
    """Its options, and for each item that they leave: its value, whether it is `kept`, and where it is in the file.

    A subclass sets `scope` and `kept`.
    """

    command = None

    def __init__(self, seed):
        self.random, self.words = np.random.default_rng(seed), []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def save_input(self, make):
        rank = self.pick(1, 2, 2, 3, 3, 4)
        longest = self.pick(6, 40, round(9000 ** (1 / rank)), round(9000 ** (1 / rank)))
        self.file_shape = tuple(
            self.pick(1, 2, 4, *self.random.integers(1, longest + 1, 5).tolist()) for _ in range(rank)
        )
        if self.random.random() < 0.2:  # One long axis, whose lines outgrow a chunk.
            self.file_shape = tuple(self.random.permutation([self.pick(2600, 7000), *[2, 3, 2][: rank - 1]]).tolist())
        data = make(self.file_shape)
        form = self.pick("c", "c", "fortran", "hdf5", "npz")
        self.path = {"hdf5": "x.h5", "npz": "x.npz"}.get(form, "x.npy")
        if form == "hdf5":
            with h5py.File(self.path, "w") as file:
                chunks = tuple(
                    int(self.random.integers(extent // 3 + 1, extent + 1) if extent > 1 else 1) for extent in data.shape
                )
                file.create_dataset("x", data=data, chunks=chunks, compression="gzip")
        elif form == "npz":
            np.savez_compressed(self.path, x=data)
        else:
            np.save(self.path, np.asfortranarray(data) if form == "fortran" else data)
        self.values = data

    def cut(self):
        self.index, self.file_axes = (), list(range(len(self.file_shape)))
        if self.random.random() < 0.45:
            parts = []
            for axis, extent in enumerate(self.file_shape):
                start, stop = sorted(self.random.integers(0, extent + 1, 2).tolist())
                choices = [
                    slice(None),
                    slice(start, None),
                    slice(None, None, 2),
                    slice(start, stop + 1, self.pick(1, 3)),
                ]
                parts.append(self.pick(*choices, *([start % extent - extent] if len(self.file_axes) > 1 else [])))
                if isinstance(parts[-1], int):
                    self.file_axes.remove(axis)
            self.index = tuple(parts)
            texts = [str(each) if isinstance(each, int) else f"{each.start}:{each.stop}:{each.step}" for each in parts]
            self.words += ["--slice", ",".join(texts).replace("None", "")]
        self.values = self.values[self.index]
        self.coordinates = [each[self.index] for each in np.indices(self.file_shape)]

    def beside(self, name, make):
        """Saves a --with that broadcasts. Returns its items as the job sees them."""
        shape = [self.pick(1, extent) for extent in self.file_shape][self.random.integers(len(self.file_shape)) :]
        np.save(f"{name}.npy", small := make(shape))
        self.words += ["--with", f"{name}={name}.npy"]
        if [n for n in shape if n != 1] == [n for n in self.file_shape if n != 1]:
            small = small.reshape(self.file_shape)
        return np.broadcast_to(small, self.file_shape)[self.index]

    def positions(self, file_axes):
        """Flat, within these axes of the file."""
        extents = [self.file_shape[axis] for axis in file_axes]
        return np.ravel_multi_index([self.coordinates[axis] for axis in file_axes], extents)

    def members(self):
        """Adds the scope. Returns the flat numbers of the kept items of each line, the results' shape, and any keys."""
        numbers, keys = np.arange(self.values.size).reshape(self.values.shape), {}
        self.reported = self.positions(range(len(self.file_shape))).reshape(-1)
        if self.scope == "whole":
            lines, shape = [numbers.reshape(-1)], ()
        elif self.scope == "axes":
            count = 1 if self.command == "scan" else self.random.integers(1, numbers.ndim + 1)
            self.axes = axes = sorted(self.random.permutation(numbers.ndim)[:count].tolist())
            self.words += ["--axis", ",".join(str(axis - self.pick(0, numbers.ndim)) for axis in axes)]
            self.reported = self.positions([self.file_axes[axis] for axis in axes]).reshape(-1)
            moved = np.moveaxis(numbers, axes, range(-len(axes), 0))
            shape = moved.shape[: -len(axes)]
            lines = list(moved.reshape(math.prod(shape), math.prod(moved.shape[len(shape) :])))
        elif self.scope == "offsets":
            cuts = self.random.integers(0, numbers.size + 1, self.pick(0, 3, 40, numbers.size // 3))
            cuts = np.sort(cuts // self.pick(1, 1, 20))  # Crowded ones leave empty segments, and a long one.
            np.save("offsets.npy", np.concatenate([[0], cuts, [numbers.size]]).astype(self.pick("i8", "u4")))
            self.words += ["--offsets", "offsets.npy"]
            lines, shape = np.split(numbers.reshape(-1), cuts), (len(cuts) + 1,)
        else:
            columns = self._keys()
            distinct, owners = np.unique(np.rec.fromarrays(columns)[self.kept.reshape(-1)], return_inverse=True)
            lines = [numbers[self.kept][owners == at] for at in range(len(distinct))]
            names = ["key"] if len(columns) == 1 else ["k0", "k1", "k2"][: len(columns)]
            shape, keys = (
                (len(lines),),
                dict(zip(names, (distinct[each] for each in distinct.dtype.names), strict=True)),
            )
        return [line[self.kept.reshape(-1)[line]] for line in lines], shape, keys

    def _keys(self):
        columns = []
        for number in range(self.pick(1, 1, 2, 3)):
            dtype, distinct = self.pick("i4", "i8", "u1", "f4"), self.pick(2, 3, 40 if not number else 2)
            keys = (self.random.integers(0, distinct, self.file_shape) * self.pick(1, 5) - (dtype != "u1")).astype(
                dtype
            )
            np.save(f"k{number}.npy", keys)
            self.words += ["--with", f"k{number}=k{number}.npy", "--by", f"k{number}"]
            columns.append(keys[self.index].reshape(-1))
        return columns
