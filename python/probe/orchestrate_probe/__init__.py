"""Runs inside a trial's Python interpreter: reports its training steps and protects the user's files.

Importing this package does nothing. `sitecustomize` and the fork server call `startup.start`.
"""
