"""Names for the types that annotations can't pin down."""

from typing import Any, TypeAlias

# NumPy's in an ordinary call, JAX's inside a transformation.
Array: TypeAlias = Any
PyTree: TypeAlias = Any
# The arrays that a loop carries.
Carry: TypeAlias = Any


# A block of rows (x, y), with the row axis last.
Block: TypeAlias = tuple[PyTree, PyTree]
