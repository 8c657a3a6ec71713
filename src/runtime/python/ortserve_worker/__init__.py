"""Runs TorchServe's Python handlers for ortserve, with only the standard library."""
