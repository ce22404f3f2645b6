"""Whether this machine can run the `cuda` target."""

import pytest

from nn2code.backends.cuda import build
from nn2code.mir import Error

try:
    build.gpu_architecture()
    ABSENT = ""
except Error as error:
    ABSENT = error.message
needed = pytest.mark.skipif(bool(ABSENT), reason=ABSENT)
