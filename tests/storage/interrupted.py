"""`interrupted.py PATH SIGNAL`: write PATH, and receive SIGNAL half way."""

import signal
import sys
from pathlib import Path

import numpy as np

from chanforge import ChannelSet
from chanforge.dataset.saving import Form, Output

data = ChannelSet(np.ones((5000, 4, 8)))


def parts():
    yield data
    signal.raise_signal(signal.Signals[sys.argv[2]])
    yield data


for number in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
Output(Path(sys.argv[1]), data, 2 * len(data), Form()).write(parts())
