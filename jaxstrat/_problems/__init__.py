"""Problems other than a smooth sum over the rows, each reduced to what the one solver and the one
sandwich take. `solvers/_estimator.py` has the interface.
"""
