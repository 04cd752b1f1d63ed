"""The hooks in Pillow."""
