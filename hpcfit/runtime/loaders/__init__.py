"""The one way to reach a training's data loaders.

An adapter in `integrations` turns each kind of loader into events, and listeners act on those.
"""
