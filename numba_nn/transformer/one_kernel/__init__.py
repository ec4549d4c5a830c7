"""A decode step as one kernel, from compute capability 9.0 on.

A step reads each weight once, in stages of a few microseconds that each need all of the stage before. Separate kernels
would leave the memory idle between them. Here a block stays on each multiprocessor for the whole step. Its last warp
streams the block's share of the weights through a ring in shared memory, far ahead of the stage at hand. The other
warps poll for that stage's inputs, multiply them on tensor cores, and publish their outputs.

The order of every sum is the same for any batch and any number of blocks.
"""
