"""Bodies that turn one row of the input into a point, or weigh it."""

import math

from gpuclust_backends.protocol import Array

#: Squared distances between points within this range fit in float32.
_FARTHEST = 1e15
_MASK = 2**32 - 1


def to_unit_length(i: int, directions: Array, rows: Array) -> None:
    largest = square = 0.0
    for column in range(rows.shape[1]):
        largest = max(largest, abs(rows[i, column]))
    if largest == 0:
        directions[i, 0] = math.nan
        return
    for column in range(rows.shape[1]):
        square += (rows[i, column] / largest) ** 2
    for column in range(rows.shape[1]):
        directions[i, column] = rows[i, column] / largest / math.sqrt(square)


def project(i: int, keys: Array, rows: Array, direction: Array) -> None:
    key = 0.0
    for column in range(len(direction)):
        key += rows[i, column] * direction[column]
    keys[i] = key


def place(i: int, points: Array, rows: Array, origin: Array, factors: tuple[float, float]) -> None:
    place_row(points[i], rows[i], origin, factors)


def place_chosen(
    i: int, points: Array, rows: Array, origin: Array, factors: tuple[float, float], which: Array
) -> None:
    place_row(points[i], rows[which[i]], origin, factors)


def place_row(point: Array, row: Array, origin: Array, factors: tuple[float, float]) -> None:
    for column in range(len(origin)):
        value = (row[column] - origin[column]) * factors[0] * factors[1]
        value = value if value < _FARTHEST else _FARTHEST
        point[column] = value if value > -_FARTHEST else -_FARTHEST


def thin(
    i: int, kept: Array, weights: Array, groups: Array, squares: Array, rates: Array, slope: float
) -> None:
    chance = min(weights[i] * (rates[groups[i]] + slope * squares[i]), 1.0)
    luck = (i * 0x61C88647) & _MASK
    luck = ((luck ^ (luck >> 15)) * 0x2C1B3C6D) & _MASK
    luck = ((luck ^ (luck >> 13)) * 0x297A2D39) & _MASK
    kept[i] = weights[i] / chance if luck < chance * 2.0**32 else 0.0
