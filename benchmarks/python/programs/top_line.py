"""Prints the line of a case's file under which a capture of memray's has the most unfreed bytes."""

import collections
import sys

from memray import FileReader

lines = collections.Counter()
for record in FileReader(sys.argv[1]).get_leaked_allocation_records():
    own = (line for _, file, line in record.stack_trace() if file.endswith(sys.argv[2]))
    lines[next(own, 0)] += record.size
del lines[0]
print(max(lines, key=lines.get, default=0))
