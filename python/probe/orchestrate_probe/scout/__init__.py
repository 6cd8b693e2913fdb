"""Tries many settings in one running job, as the parent orders.

docs/reference/probe.md has the orders and events.

scout        takes over the training loader after the first step, and marks each step with its order
obstacles    says why a job cannot be scouted, and `watch` finds the reasons that show only later
orders       reads the orders, and keeps the ranks in step
supply       delivers the batches of an order, through the four below
indices      draws batches of any size from the script's sampler
pool         loads them, with as many of its workers as are ordered
stream       stands in for those two if the dataset is a stream
replay       hands out one batch again and again
long_epochs  keeps the job from ending
"""
