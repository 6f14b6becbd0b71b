# Short forms of `python tasks.py TASK`.
PYTHON ?= python3

.PHONY: demo test lint docs bench
demo test lint docs bench:
	$(PYTHON) tasks.py $@
