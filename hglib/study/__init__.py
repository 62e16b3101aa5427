"""A study: its file, its plan of notebooks, their execution, and the results that they save."""
