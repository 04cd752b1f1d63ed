"""The part of `hpcfit tune` that runs inside the training's own Python."""
