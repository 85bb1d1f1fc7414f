"""Checks for forked processes, which inherit neither CUDA nor torch's thread pool."""

import multiprocessing
import sys

from .errors import GateError

FORK_AFTER_CUDA = (
    "A model is on a GPU, and a forked process cannot use the CUDA context of its parent. Run one "
    "process (n_process=1, --jobs 1), run gunicorn without --preload, or call "
    'multiprocessing.set_start_method("spawn") first. To keep the NER on the CPU instead, set '
    'CUDA_VISIBLE_DEVICES="".'
)


def has_gpu_tensors() -> bool:
    """Return whether this process holds GPU memory through torch or CuPy.

    An initialized CUDA context is not the criterion: importing Presidio creates one wherever
    there is a GPU, even if every model is on the CPU.
    """
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    cuda = torch and torch.cuda
    if (
        cuda
        and cuda.is_initialized()
        and any(map(cuda.memory_allocated, range(cuda.device_count())))
    ):
        return True
    return bool(cupy and cupy.cuda.is_available() and cupy.get_default_memory_pool().used_bytes())


def check_start_method() -> None:
    """Raise `GateError` if `multiprocessing` would fork. spaCy hangs on a worker that fails."""
    method = multiprocessing.get_start_method(allow_none=True)
    if (method or multiprocessing.get_all_start_methods()[0]) == "fork":
        raise GateError(FORK_AFTER_CUDA)
