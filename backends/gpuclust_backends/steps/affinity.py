"""The end of an affinity sweep."""

from gpuclust_backends.protocol import Array, Messages

#: Availabilities decay toward this rather than 0, where they would turn into slow denormals.
ALMOST_ZERO = -1e-30


def sum_backing(
    item: int, messages: Messages, damping: Array, active: Array, backing: Array
) -> None:
    """For one active run and column, add up the blocks' positive responsibilities in order."""
    own = messages.own_availabilities
    slot, k = divmod(item, own.shape[1])
    run, total = active[slot], 0.0
    for block in range(len(backing)):
        total += backing[block, slot, k]
    messages.supports[run, k] = messages.own_responsibilities[run, k] + total
    own[run, k] += (1 - damping[run]) * (total - own[run, k])
