"""Colour maps, as 256 RGBA8 entries."""

import numpy as np

from gpucli.types.elements import Array

# Evenly spaced samples, interpolated below. Viridis and magma are by van der Walt, Smith and Firing (CC0).
_SAMPLES = {
    "gray": "000000 ffffff",
    "grey": "000000 ffffff",
    "viridis": "440154 471669 472a79 433c84 3c4d8a 355d8c 2e6c8e 287a8e 23898d "
    "1e978a 20a585 2eb27c 45bf6f 64cb5d 88d547 afdc2e d7e219 fde724",
    "magma": "000003 09071f 1a1041 301065 4a1079 61187f 792281 912a80 a9327c "
    "c23a75 d9466a ec585f f7715b fc8e63 feaa74 fec689 fde1a3 fbfcbf",
}


def colours(name: str) -> Array:
    samples = np.frombuffer(bytes.fromhex(_SAMPLES[name]), np.uint8).reshape(-1, 3)
    channels = [np.interp(np.arange(256), np.linspace(0, 255, len(samples)), each) for each in samples.T]
    return np.array(np.rint(np.stack([*channels, np.full(256, 255)], axis=1)), np.uint8)
