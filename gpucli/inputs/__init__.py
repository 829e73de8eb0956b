"""From the files of a command line to the arrays that a command works on."""
