"""Patching libraries on import, counting and checking the calls, and turning failed hooks off."""
