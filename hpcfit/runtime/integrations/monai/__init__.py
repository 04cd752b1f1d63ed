"""The hooks in MONAI."""
