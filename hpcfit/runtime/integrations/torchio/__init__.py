"""The hooks in TorchIO."""
