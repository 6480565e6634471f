# Without make, as on Windows, run: python scripts/tasks.py TASK
PYTHON ?= python3

.PHONY: install demo test lint test-tl3 bench
install demo test lint test-tl3 bench:
	$(PYTHON) scripts/tasks.py $@
