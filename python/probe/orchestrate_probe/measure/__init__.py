"""Turns what a PyTorch script does into step events. Imported only once the script has imported torch.

instrument        installs the `patches` of torch, which tell the tracker what the script does
tracker           decides where a step ends, from `updates` (the optimizers) and `feed` (the batches)
timer, pauses     account for the step's time
reporter          writes the step once the GPU has finished it
loaders, guess    find the training loader, and set its `options`
"""
