"""Kernels of signal processing."""

import numpy as np


def fourier(x: np.ndarray, *, onesided: bool) -> np.ndarray:
    signal = np.ascontiguousarray(x, np.float64)
    signal = signal.view(np.complex128) if x.shape[-1] == 2 else signal
    spectrum = np.fft.fft(signal, axis=-2) if x.size else signal
    spectrum = spectrum[..., : x.shape[-2] // 2 + 1, :] if onesided else spectrum
    return np.concatenate([spectrum.real, spectrum.imag], -1).astype(x.dtype)
