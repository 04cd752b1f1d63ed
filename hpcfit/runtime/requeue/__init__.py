"""Stopping a training before the time limit or a preemption, so that it can go on later."""
