"""What the in-loop benchmark and the probe share. It imports neither of them, nor torch.

The probe has this folder as `orchestrate_probe.shared`, by a link. So each ships with its own copy, and an
installed benchmark of one version works under a probe of another.
"""
