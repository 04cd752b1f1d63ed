"""Making an unchanged training faster from inside. Its hooks are rows in `integrations`."""
