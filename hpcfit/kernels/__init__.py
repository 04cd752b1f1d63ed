"""Vector code that does the arithmetic of slow library functions, and gives the same bits.

This package knows arrays and no framework. `runtime/integrations` puts the kernels in their place.
"""
