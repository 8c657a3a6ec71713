"""TorchServe's `context` object, and the function with which handlers stream through it."""

from __future__ import annotations

import logging
from typing import Any, Callable

# Handlers compare it with TorchServe's releases.
SERVER_VERSION = "0.12.0"


class RequestProcessor:
    """One request's headers, and the head of its response."""

    def __init__(self, request_header: dict[str, Any]) -> None:
        self._request_header = request_header
        self._response_header: dict[str, Any] = {}
        self._status_code: int | None = 200
        self._reason_phrase: str | None = None

    def get_request_properties(self) -> dict[str, Any]:
        return self._request_header

    def get_request_property(self, key: str) -> Any:
        return self._request_header.get(key)

    def report_status(self, code: int, reason_phrase: str | None = None) -> None:
        self._status_code, self._reason_phrase = code, reason_phrase

    def get_response_status_code(self) -> int | None:
        return self._status_code

    def get_response_status_phrase(self) -> str | None:
        return self._reason_phrase

    def add_response_property(self, key: str, value: str) -> None:
        self._response_header[key] = value

    def get_response_headers(self) -> dict[str, Any]:
        return self._response_header

    def get_response_header(self, key: str) -> Any:
        return self._response_header.get(key)


class Context:
    """One for the worker's life. Handlers call these by keyword too, so the names are fixed."""

    header_key_sequence_id = "ts_request_sequence_id"
    header_key_sequence_start = "ts_request_sequence_start"
    header_key_sequence_end = "ts_request_sequence_end"

    def __init__(
        self,
        model_name: str,
        model_dir: str,
        manifest: Any,
        batch_size: int,
        gpu: int | None,
        mms_version: str,
        limit_max_image_pixels: bool = True,
        metrics: Any = None,
        model_yaml_config: Any = None,
    ) -> None:
        self.model_name = model_name
        self.manifest = manifest
        self.metrics = metrics
        self.model_yaml_config = model_yaml_config
        self.system_properties = self._system_properties = dict(
            model_dir=model_dir,
            gpu_id=gpu,
            batch_size=batch_size,
            server_name="MMS",
            server_version=mms_version,
            limit_max_image_pixels=limit_max_image_pixels,
        )
        # These are None until the first batch.
        self.request_ids: Any = None
        self.request_processor: Any = None
        self.stopping_criteria: Any = None
        self.send_chunks: Callable[[Any, dict[int, str], str, int], None] | None = None

    @property
    def _request_processor(self) -> Any:
        """Private in TorchServe, but handlers have found it."""
        return self.request_processor

    def get_request_id(self, idx: int = 0) -> Any:
        return (self.request_ids or {}).get(idx)

    def get_request_header(self, idx: int, key: str) -> Any:
        return self.get_all_request_header(idx).get(key)

    def get_all_request_header(self, idx: int) -> Any:
        return self.request_processor[idx].get_request_properties()

    def get_sequence_id(self, idx: int) -> Any:
        return self.get_request_header(idx, self.header_key_sequence_id)

    def get_response_headers(self, idx: int) -> Any:
        return self.request_processor[idx].get_response_headers()

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.get_response_headers(idx)[key] = value

    def get_response_content_type(self, idx: int) -> Any:
        return self.get_response_headers(idx).get("content-type")

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "content-type", value)

    def get_response_status(self, idx: int) -> tuple[Any, Any]:
        request = self.request_processor[idx]
        return request.get_response_status_code(), request.get_response_status_phrase()

    def set_response_status(
        self, code: int = 200, phrase: str = "", idx: int = 0
    ) -> None:
        if self.request_processor:
            self.request_processor[idx].report_status(code, phrase)

    def set_all_response_status(self, code: int = 200, phrase: str = "") -> None:
        requests = self.request_processor or []
        # The reason why a whole batch failed may quote any of its requests.
        if phrase and len(requests) > 1 and isinstance(code, int) and code >= 400:
            logging.getLogger("ortserve").error(phrase)
            phrase = ""
        for request in requests:
            request.report_status(code, phrase)


def send_intermediate_predict_response(
    ret: Any, req_id_map: dict[int, str], message: str, code: int, context: Context
) -> None:
    if context.send_chunks is not None:
        context.send_chunks(ret, req_id_map, message, code)
