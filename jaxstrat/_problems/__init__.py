"""The kinds of problem, one a file. Each is reduced to what the one solver and the one sandwich
take, and brings its own variance, profile, checks and words. `plain.py` has the interface.
"""
