"""Capturing one kernel launch to a folder, and replaying it."""
