"""The one way to reach a training's data loaders.

An adapter in `integrations` turns each kind of loader into events, and listeners act on those.
"""

arguments_handed_out = False
"""Whether the training has called `loader_kwargs` or `dali_kwargs`."""
