"""`export_generator.py REPOSITORY TASK FOLDER` is `optimum-cli export onnx` without its checks.

It needs the packages of optimum.txt. The command line has no option to skip the validation.
"""

import sys

from optimum.exporters.onnx import main_export

if __name__ == "__main__":
    repository, task, folder = sys.argv[1:]
    main_export(repository, folder, task=task, do_validation=False)
