"""The small `ts` modules that handlers import, for an interpreter without TorchServe."""
