"""Imports a script's heavy libraries once, and forks each trial from the result.

    python -m orchestrate_probe.forkserver train.py --data ./images

Standard input is a Unix stream socket to the parent. `plan` reads the script's source, `preload` imports
and checks, `serve` talks to the parent, and `script` runs the script in each trial.
"""
