"""Fast Fourier transforms with the interface of `numpy.fft`, by our own planner."""
