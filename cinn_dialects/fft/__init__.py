"""Fast Fourier transforms with the interface of `numpy.fft`, by our own planner.

The module is also a backend: `scipy.fft.set_backend(cinn_dialects.fft)`.
"""

from numpy.fft import fftfreq, fftshift, ifftshift, rfftfreq

from cinn_dialects.dialects.fft import Scheme as ComputeScheme
from cinn_dialects.fft import scipy_backend
from cinn_dialects.fft.engines import engines as _engines
from cinn_dialects.fft.functions import (
    fft,
    fft2,
    fftn,
    hfft,
    hfft2,
    hfftn,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    next_fast_len,
    rfft,
    rfft2,
    rfftn,
)
from cinn_dialects.fft.plan import Plan
from cinn_dialects.passes.fft.fuse_shims import FuseType
from cinn_dialects.passes.fft.node_factory import NodeFactory, NodeMetaData

clear_cache = _engines.clear
__ua_domain__ = scipy_backend.DOMAIN
__ua_function__ = scipy_backend.dispatch

__all__ = [
    "ComputeScheme",
    "FuseType",
    "NodeFactory",
    "NodeMetaData",
    "Plan",
    "clear_cache",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "next_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
