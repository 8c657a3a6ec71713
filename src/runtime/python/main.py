"""What each Python worker runs. Any version of Python can parse this file."""

import sys

if sys.version_info < (3, 8):  # noqa: UP036
    sys.exit(78)

from ortserve_worker.torchscript import keep_torchscript_loader
from ortserve_worker.ts_modules.finder import supply_ts_modules

# Outside the guard, since a process that a handler spawns imports this file again.
supply_ts_modules()
keep_torchscript_loader()

if __name__ == "__main__":
    if sys.argv[1] == "check":
        from ortserve_worker.check import main
    else:
        from ortserve_worker.worker import main

    main()
