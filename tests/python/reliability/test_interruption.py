"""Ctrl-C while a large graph compiles."""

INTERRUPTED = """
import os, signal, threading, time
os.environ["TILEDAG_CACHE"] = "0"
import numpy as np
import tiledag as td

def chain(x):
    for i in range(400):  # each step has its own constants, so no kernel serves two parts
        x = td.sin(x * (1 + i / 4096)) + td.erf(x - i)
    return x

def press_ctrl_c():
    while td.stats()["compiles"] < 2:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
fused, x = td.fuse(chain), np.linspace(0, 1, 64, dtype=np.float32)
threading.Thread(target=press_ctrl_c).start()
try:
    fused(x)
except KeyboardInterrupt:
    early, launches = td.stats()["compiles"], td.stats()["launches"]
y = fused(x)
print(launches, early < td.stats()["compiles"] / 2, np.array_equal(y, chain(x)))
"""


def test_ctrl_c_ends_a_long_compile_and_the_call_can_be_made_again(run_python):
    assert run_python(INTERRUPTED).split() == ["0", "True", "True"]


BLOCKED_IN_A_READ = """
import os, signal, threading
os.environ["TILEDAG_CACHE"] = "0"
import numpy as np
import tiledag as td

signal.signal(signal.SIGINT, signal.default_int_handler)
td.sin.inspect("ptx", np.ones(9, np.float32), target="sm_90")
reader, writer = os.pipe()
main = threading.get_ident()
threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start()
released = threading.Event()
rescue = threading.Timer(20, lambda: (released.set(), os.write(writer, b"x")))
rescue.start()
try:
    os.read(reader, 1)
except KeyboardInterrupt:
    print("late" if released.is_set() else "at once")
rescue.cancel()
"""


def test_nvrtc_leaves_ctrl_c_able_to_end_a_system_call(run_python, cuda):
    assert run_python(BLOCKED_IN_A_READ) == "at once\n"


DISTURBED = """
import faulthandler, os, signal, threading, time
os.environ["TILEDAG_CACHE"] = "0"
import numpy as np
import tiledag as td

@td.fuse
def chain(x):
    for i in range(12):
        x = td.sin(x * (1 + i / 4096)) + td.erf(x - i)
    return x

def ptx():
    return chain.inspect("ptx", np.ones(4096, np.float32), target="sm_90")

def disturb():
    while td.stats()["compiles"] < 1:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)

texts = []
faulthandler.dump_traceback_later(120, exit=True)
signal.signal(signal.SIGINT, lambda *_: texts.append(ptx()))
thread = threading.Thread(target=disturb)
thread.start()
texts.append(ptx())
thread.join()
print(len(texts), len(set(texts)))
"""


def test_a_fork_or_a_handler_that_compiles_does_not_hold_up_nvrtc(run_python, cuda):
    assert run_python(DISTURBED).split() == ["2", "1"]
