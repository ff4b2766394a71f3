"""Runs a command beside a mount that never answers. Start it in its own mount namespace."""

import ctypes
import os
import subprocess
import sys

# A FUSE connection that nobody serves blocks statvfs just as a dead NFS server does.
options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
libc = ctypes.CDLL(None, use_errno=True)
if libc.mount(b"dead:/export", os.fsencode(sys.argv[1]), b"fuse", 0, options.encode()):
    raise OSError(ctypes.get_errno(), "mount failed")
sys.exit(subprocess.run(sys.argv[2:], check=False).returncode)
