"""Building blocks of operations. They only record: nothing here submits or waits.

A pass takes the Recording as `gpu`, and a `label` that begins the names of its dispatches in profiles. It changes none
of its inputs, and returns new spans unless it is given one to fill. Their contents exist once the recording has run,
and last for as long as the caller keeps them. A pass that must read a count first returns `Rounds`, for `yield from`.

With one tuning, every pass gives the same results on every run, to the bit.
"""
