"""Contacts between groves that no neighbour link connects, so that the hierarchy has one root."""

import numpy as np

from gpuclust.flinca.forest import connected_parts
from gpuclust_backends import HOST
from gpuclust_backends.protocol import Contacts, HostArray

_BRIDGES_PER_GROVE = 8


def with_bridges(contacts: Contacts, centres: HostArray) -> Contacts:
    """Add contacts with no flow between near groves until all are connected."""
    count = len(centres)
    is_first_round = True
    while (parts := connected_parts(contacts, count)).any():
        # Taking one grove per part makes each later round halve the parts at least.
        candidates = np.arange(count) if is_first_round else np.unique(parts)
        is_first_round = False
        index = HOST.neighbor_index(centres[candidates], "auto", np.random.default_rng(0))
        nearest = index.graph(min(_BRIDGES_PER_GROVE + 1, len(candidates))).indices
        ends = candidates[index.order][nearest]
        rows, columns = np.nonzero(parts[ends] != parts[ends[:, :1]])
        bridges = (
            ends[rows, 0],
            ends[rows, columns],
            np.full(len(rows), -np.inf),
            np.zeros(len(rows)),
        )
        contacts = Contacts(*map(np.concatenate, zip(contacts, bridges, strict=True)))
    return contacts
