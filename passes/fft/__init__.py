"""Passes on `fft` plans, and the code of their leaves."""
