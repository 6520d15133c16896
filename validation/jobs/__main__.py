import sys

from validation.jobs.cell import JobError, read_cell
from validation.jobs.main import run

try:
    run(read_cell())
except JobError as error:
    sys.exit(f"JobError: {error}")
