"""Signals: the features that a run can hold beyond the declared blocks B1 to B5 and H.

`base.Signal` is the interface, and `registry.SIGNALS` is the one list of them.
"""
