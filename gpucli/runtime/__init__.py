"""The runners, which fold sweeps on a GPU or in NumPy. They know no command."""
