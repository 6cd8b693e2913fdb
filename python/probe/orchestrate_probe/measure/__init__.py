"""Turns what a PyTorch script does into step events. Imported only once the script has imported torch.

`instrument` patches torch and tells `tracker` what happens. That decides what a step is, and hands each
to `reporter`, which writes it once `clock` knows when the GPU finished it.
"""
