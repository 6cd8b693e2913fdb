"""Turns speed-ups on in an unedited script. `docs/reference/speedups.md` gives the method.

`tryout` turns them on and off in one running job, as the parent orders, and `numerics` compares a step with
and without them. `applied` turns the chosen ones on from the start. Each is one file of `switches/`.
"""
