# Without make, as on Windows, run: python scripts/tasks.py TASK
PYTHON ?= python3

.PHONY: install demo quick test test-pages lint docs test-tl3 test-lowest bench
install demo quick test test-pages lint docs test-tl3 test-lowest bench:
	$(PYTHON) scripts/tasks.py $@
