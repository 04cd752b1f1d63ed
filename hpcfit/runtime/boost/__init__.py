"""Speeding up an unchanged training from inside. Boost's hooks are listed in `integrations`."""
