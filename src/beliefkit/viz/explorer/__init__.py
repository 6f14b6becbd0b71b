"""The explorer: a Bokeh page on this machine's loopback address, whose widgets run the real filter again."""

from importlib.util import find_spec

if find_spec("bokeh") is None:
    raise ImportError('the explorer needs Bokeh: in the clone, pip install ".[explore]"')
