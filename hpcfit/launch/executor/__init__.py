"""The interface to submitit. Only this package overrides submitit's private hooks."""
