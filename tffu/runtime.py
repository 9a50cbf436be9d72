"""Process-wide TensorFlow settings. Nothing else in tffu changes them."""

import os
import warnings

from tffu.errors import InputError

# XLA compiles matrix products into its loops, in tiles that fit AVX2's registers, instead of calling Eigen.
_INLINE_PRODUCTS = (
    "--xla_cpu_multi_thread_eigen=false --xla_backend_extra_options="
    "xla_force_enable_experimental_llvm_ir_gemm,xla_llvm_ir_gemm_tile_size=4:4:2*vectwidth"
)


def configure() -> None:
    """Set this process up for simulation. Call it before TensorFlow is imported for the full effect.

    Turns oneDNN on, gives each operation one thread (clients run side by side instead) and all of them
    `cores()`, tunes XLA for small matrices, quietens TensorFlow's start-up log and lets GPU memory grow on
    demand. Variables already set are respected.
    """
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(cores()))
    os.environ.setdefault("XLA_FLAGS", _INLINE_PRODUCTS)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    warnings.filterwarnings("ignore", "IProgress not found")  # from shap and pooch, in a notebook


def cores() -> int:
    """The cores that this process may use; TFFU_THREADS overrides it."""
    if given := os.environ.get("TFFU_THREADS", "").strip():
        if not given.isdecimal() or not int(given):
            raise InputError(f"TFFU_THREADS must be a whole number from 1 up, not {given!r}.")
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
