"""Finds where a job's time goes, while `tune` searches.

sampler       looks at a thread's stack now and then
names         says what a stack is doing, in the user's own words
loader_costs  samples the training loader, wherever it runs
gpu_costs     times the copy to the GPU, and finds the lines that wait for the GPU
"""
