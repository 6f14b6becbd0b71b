# Short forms of `python tasks.py TASK`.
PYTHON ?= python3

.PHONY: demo test lint bench
demo test lint bench:
	$(PYTHON) tasks.py $@
