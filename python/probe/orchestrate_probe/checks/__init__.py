"""Brings a long run's bad moments forward, in a process that has been measured enough.

`checker` hears what the script does, and `course` says what is tried in which order. `worst` finds the worst
batch, from the sizes that `scan` reads. `docs/reference/checks.md` describes each check.
"""
