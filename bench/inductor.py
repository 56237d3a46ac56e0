"""Gives Inductor its best conditions."""

import ctypes
import os
import sys
from pathlib import Path
from unittest import mock


def prepare_inductor() -> str:
    """Gives the instruction set that Inductor writes for."""
    from torch._inductor import config, cpu_vec_isa

    config.compile_threads = 1  # idle workers would share the cores with what is timed
    # conda-forge's PyTorch has SLEEF in a library apart. Inductor links neither its kernels to
    # that, nor the probe for vector instructions that it runs in another process.
    sleef = Path(sys.prefix, "lib", "libsleef.so.3")
    if sleef.exists():
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
    with mock.patch.dict(os.environ, {"LD_PRELOAD": str(sleef)} if sleef.exists() else {}):
        instruction_set = cpu_vec_isa.pick_vec_isa()
    if not instruction_set:
        raise SystemExit("Inductor cannot build vector code here, so it would be no fair peer")
    return str(instruction_set)
