"""Building blocks of operations. They only record: nothing here submits or waits."""
