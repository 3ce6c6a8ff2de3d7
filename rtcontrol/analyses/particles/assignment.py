"""Maximum-weight matching in a sparse bipartite graph, where any node may stay unmatched.

It is the shortest augmenting path method (Jonker and Volgenant, 1987). Staying unmatched ends a path, so searches stay
short and the time is linear in the size of the graph.
"""

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled


@compiled
def best_matching(columns: Array, gains: Array, count: int) -> Array:
    """Row n may take `columns[n, k]` for `gains[n, k]`, if that is positive. Returns each row's k, or −1.

    `count` is the number of columns.
    """
    choice, owner, prices = np.full(len(columns), -1), np.full(count, -1), np.zeros(count)
    distance, via, slot = np.full(count, np.inf), np.empty(count, np.int64), np.empty(count, np.int64)
    reached = np.empty(count, np.int64)  # the settled columns, and then the frontier
    for start in range(len(columns)):
        row, base, settled, known = start, 0.0, 0, 0
        best, dropped, free = 0.0, start, -1
        for _ in range(count + 1):
            for k in range(columns.shape[1]):
                column = columns[row, k]
                length = base + prices[column] - gains[row, k]
                if gains[row, k] > 0 and length < distance[column] - 1e-9:
                    if distance[column] == np.inf:
                        reached[known], known = column, known + 1
                    distance[column], via[column], slot[column] = length, row, k
            nearest = settled
            for at in range(settled + 1, known):
                nearest = at if distance[reached[at]] < distance[reached[nearest]] else nearest
            if settled == known or distance[reached[nearest]] >= best:
                break
            column = reached[nearest]
            reached[nearest], reached[settled], settled = reached[settled], column, settled + 1
            if owner[column] < 0:
                best, free = distance[column], column
                break
            row = owner[column]
            base = distance[column] + gains[row, choice[row]] - prices[column]
            if base < best:
                best, dropped = base, row
        for at in range(known):
            prices[reached[at]] += max(best - distance[reached[at]], 0.0) if at < settled else 0.0
            distance[reached[at]] = np.inf
        if free < 0 and dropped != start:
            free, choice[dropped] = columns[dropped, choice[dropped]], -1
        while free >= 0:
            row = via[free]
            owner[free], before = row, choice[row]
            choice[row] = slot[free]
            free = columns[row, before] if row != start else -1
    return choice


@compiled
def margins(columns: Array, gains: Array, choice: Array, count: int) -> Array:
    """For each matched row, how much gain the best exchange of partners would lose."""
    owner, out = np.full(count, -1), np.full(len(columns), np.inf)
    for row in range(len(columns)):
        if choice[row] >= 0:
            owner[columns[row, choice[row]]] = row
    for row in range(len(columns)):
        for k in range(columns.shape[1] if choice[row] >= 0 else 0):
            if k == choice[row] or not gains[row, k] > 0:
                continue
            loss, other = gains[row, choice[row]] - gains[row, k], owner[columns[row, k]]
            if other >= 0:
                loss += gains[other, choice[other]]
                for j in range(columns.shape[1]):
                    if gains[other, j] > 0 and columns[other, j] == columns[row, choice[row]]:
                        loss -= gains[other, j]
            out[row] = min(out[row], loss)
    return out
