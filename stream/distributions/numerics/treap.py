"""An immutable multiset of weights that sums those up to a bound in logarithmic time.

It is a treap with one node for each distinct weight. A node's priority is a hash of its weight, so the shape,
and with it the rounding of every sum, depends on the contents alone and not on their history.
"""

from collections.abc import Mapping

from stream.core.frozen import Frozen


class TreapNode(Frozen):
    weight: float
    copy_count: int
    left: Treap
    right: Treap
    total: float


type Treap = TreapNode | None


def build_treap(copy_counts: Mapping[float, int]) -> Treap:
    """The treap that adding each weight's copies would give, in less time."""
    weights = sorted(copy_counts)
    priorities = list(map(_get_priority, weights))

    def build_range(start: int, end: int) -> Treap:
        if start == end:
            return None
        root = priorities.index(max(priorities[start:end]), start)
        return _make_node(
            weights[root], copy_counts[weights[root]], build_range(start, root), build_range(root + 1, end)
        )

    return build_range(0, len(weights))


def add_copies(treap: Treap, weight: float, copy_count: int) -> Treap:
    """With `copy_count` more of `weight`, or fewer if that is negative."""
    if treap is None:
        return _make_node(weight, copy_count, None, None)
    left, right = treap.left, treap.right
    if weight == treap.weight:
        copy_count += treap.copy_count
        return _make_node(weight, copy_count, left, right) if copy_count else _join_treaps(left, right)
    if weight < treap.weight:
        left = add_copies(left, weight, copy_count)
        if left is not None and left.weight == weight and _has_higher_priority(left, treap):
            return _replace_children(left, left.left, _replace_children(treap, left.right, right))
    else:
        right = add_copies(right, weight, copy_count)
        if right is not None and right.weight == weight and _has_higher_priority(right, treap):
            return _replace_children(right, _replace_children(treap, left, right.left), right.right)
    return _replace_children(treap, left, right)


def split_sums(treap: Treap, bound: float) -> tuple[float, float]:
    """The sum of the weights up to `bound`, and the sum of those above it."""
    below = above = 0.0
    while treap is not None:
        node_sum = treap.weight * treap.copy_count
        if treap.weight <= bound:
            below += node_sum + get_subtree_sum(treap.left)
            treap = treap.right
        else:
            above += node_sum + get_subtree_sum(treap.right)
            treap = treap.left
    return below, above


def get_subtree_sum(treap: Treap) -> float:
    return 0.0 if treap is None else treap.total


def _make_node(weight: float, copy_count: int, left: Treap, right: Treap) -> TreapNode:
    return TreapNode(
        weight,
        copy_count,
        left,
        right,
        get_subtree_sum(left) + weight * copy_count + get_subtree_sum(right),
    )


def _replace_children(node: TreapNode, left: Treap, right: Treap) -> TreapNode:
    return _make_node(node.weight, node.copy_count, left, right)


def _get_priority(weight: float) -> tuple[int, float]:
    # A float's own hash follows its order, and a tuple's scrambles it. Neither changes between runs.
    return hash((weight, 0)), weight


def _has_higher_priority(node: TreapNode, other: TreapNode) -> bool:
    return _get_priority(node.weight) > _get_priority(other.weight)


def _join_treaps(left: Treap, right: Treap) -> Treap:
    if left is None or right is None:
        return right if left is None else left
    if _has_higher_priority(left, right):
        return _replace_children(left, left.left, _join_treaps(left.right, right))
    return _replace_children(right, _join_treaps(left, right.left), right.right)
