"""The compiled core: buffers, tensors, messages, rings, the scheduler and its stages."""
