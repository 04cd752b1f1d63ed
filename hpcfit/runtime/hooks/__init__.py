"""Patching libraries as they are imported, and counting, comparing and stepping aside."""
