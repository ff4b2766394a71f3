"""A job in which rank 2 dies at step 3, while the others wait for it in a collective."""

import json
import os
import re
import sys
import time
from pathlib import Path

import torch
import torch.distributed

# The manual's own lines report a step, and leave their connection open.
manual = Path(sys.argv[1]).read_text()
exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], documented := {})


def ask(**request):
    documented["ring"].sendall(json.dumps(request).encode() + b"\n")
    return json.loads(documented["ring"].makefile().readline())


torch.distributed.init_process_group("gloo")
while ask(op="status")["alive"] < torch.distributed.get_world_size():
    time.sleep(0.05)
for step in range(10):
    torch.distributed.all_reduce(torch.ones(4))
    assert ask(op="progress", step=step) == {"ok": True}
    if (step, os.environ["RANK"]) == (3, "2"):
        os._exit(9)
