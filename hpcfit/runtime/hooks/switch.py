"""The switch with which `hpcfit tune` loads the same batches with and without boost."""


class _Switch:
    is_on = True
    """While this is false, boost's hooks leave every call to the library."""


boost_switch = _Switch()
