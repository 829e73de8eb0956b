"""Lets the server learn what a job is about to do to the world outside.

After an irreversible step a client must not run the job again, and while a job waits on a pipe
other clients must not wait for it.
"""

from collections.abc import Callable

listener: Callable[[bool], None] | None = None


def announce(may_block: bool = False) -> None:
    """Call it just before the step. In a server it raises KeyboardInterrupt if the client has given up on the job."""
    if listener:
        listener(may_block)
