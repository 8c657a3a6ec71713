"""Turns what a handler raises into TorchServe's errors, with the cause that those hide."""

from __future__ import annotations

import sys
from typing import Any

from .logs import logger

# Where the name to install is not the name to import.
PACKAGES = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "ts": "torchserve",
    "yaml": "pyyaml",
}


class WorkerError(Exception):
    """An error that the runtime itself has found, as opposed to one that a handler raised."""

    def __init__(
        self,
        message: str,
        detail: str | None = None,
        code: str = "HANDLER_FAILED",
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.failure: dict[str, Any] = dict(code=code, message=message, detail=detail)
        if status is not None:
            self.failure["status"] = status


def bad_request(message: str) -> WorkerError:
    return WorkerError(message, code="BAD_REQUEST", status=400)


def package_of(module: str) -> str:
    top = module.partition(".")[0]
    return PACKAGES.get(top, top)


def describe(error: BaseException) -> str:
    if isinstance(error, WorkerError):
        return str(error)
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return f"{type(error).__name__}: {error}".rstrip(": ")
    package = package_of(error.name)
    if package == "torchserve":
        package += " torch pyyaml"
    return (
        f"Python has no module {error.name}. "
        f"Install it with: {sys.executable} -m pip install {package}"
    )


def is_out_of_memory(error: BaseException) -> bool:
    # PyTorch's words for a GPU, and for the host.
    signs = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and any(sign in str(error).lower() for sign in signs)
    )


def failure_of(error: Exception) -> dict[str, Any]:
    if isinstance(error, WorkerError):
        return error.failure
    # Whichever `ts.utils.util` the handler got, TorchServe's or ours.
    expected = getattr(sys.modules.get("ts.utils.util"), "PredictionException", ())
    if isinstance(error, expected):
        return _chosen_failure(error)
    cause = describe(error)
    logger.error(cause, exc_info=error)
    if is_out_of_memory(error):
        return WorkerError("Out of resources", cause, status=507).failure
    return WorkerError("Prediction failed", cause).failure


def shared_failure_of(error: Exception) -> dict[str, Any]:
    """For several requests at once. The text may quote any of them, so only the log gets it."""
    failure = failure_of(error)
    if isinstance(error, WorkerError):
        return failure
    if failure.get("status", 500) < 500:
        logger.warning(failure["message"], exc_info=error)
    message = "Out of resources" if is_out_of_memory(error) else "Prediction failed"
    return redacted(failure, message)


def redacted(failure: dict[str, Any], message: str) -> dict[str, Any]:
    detail = "Its whole batch failed. The server's log has the cause."
    return {**failure, "message": message, "detail": detail, "isShared": True}


def _chosen_failure(error: Exception) -> dict[str, Any]:
    status = getattr(error, "error_code", None)
    if not isinstance(status, int) or not 400 <= status <= 599:
        status = 500
    message = str(getattr(error, "message", "Prediction failed"))
    if status >= 500 or status == 413:
        logger.error(message, exc_info=error)
    # TorchServe does this to a 413.
    return WorkerError(message, status=507 if status == 413 else status).failure
