"""The few linear indices through which a model sees its parameters.

Every value of the traced function that is affine in θ is a candidate, and the smallest set that
separates θ from the result is a minimum cut of the program's graph. The linear part is then
followed to find each entry of A, the indices' Jacobian. Where a row picks a few of many parameters,
as in Bradley–Terry, A and the sums for J are sparse. More than 8 indices are used only if there are
twice as many parameters.

The same pass takes out terms that don't depend on θ, such as log y!, keeps one number for an index
that all rows share, and swaps special functions for forms that XLA can vectorize. Tests hold all of
this to JAX's own derivatives, to 1e-9, on the programs of tests/random_programs.py.
"""
