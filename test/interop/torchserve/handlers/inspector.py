"""A class handler that reports the part of its context that the body names."""

import os
import sys
from collections import OrderedDict  # An imported class must not count as a handler.
from pathlib import Path

import helper


class Inspector:
    def __init__(self):
        self.calls = 0

    def initialize(self, context):
        context.own_note = "kept"
        self.first_context = context
        self.at_load = OrderedDict(
            request_ids=context.request_ids,
            request_processor=context.request_processor,
            request_id=context.get_request_id(),
            stopping_criteria=context.stopping_criteria,
        )

    def handle(self, batch, context):
        self.calls += 1
        return [getattr(self, bytes(row["body"]).decode())(context) for row in batch]

    def load(self, context):
        return self.at_load

    def lifetime(self, context):
        return [context is self.first_context, context.own_note, self.calls]

    def name(self, context):
        return context.model_name

    def manifest(self, context):
        return context.manifest

    def config(self, context):
        return context.model_yaml_config

    def properties(self, context):
        found = dict(context.system_properties)
        found["model_dir"] = Path(found["model_dir"]).samefile(".")
        return found

    def files(self, context):
        folder = Path(context.system_properties["model_dir"])
        return {
            "names": sorted(set(os.listdir(folder)) - {"__pycache__"}),
            "on_path": any(folder.resolve() == Path(p).resolve() for p in sys.path),
            "helper": helper.GREETING,
        }

    def ids(self, context):
        return {
            "all": repr(context.request_ids),
            "first": context.get_request_id(),
            "beyond": context.get_request_id(5),
            "processors": len(context.request_processor),
        }

    def untouched(self, context):
        return {
            "status": context.get_response_status(0),
            "type": context.get_response_content_type(0),
            "headers": context.get_response_headers(0),
            "absent": context.get_request_header(0, "absent"),
            "sequence": context.get_sequence_id(0),
        }

    def sequence_keys(self, context):
        return [
            context.header_key_sequence_id,
            context.header_key_sequence_start,
            context.header_key_sequence_end,
        ]
