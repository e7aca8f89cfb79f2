"""Prints the name and the outcome of each of rdma-core's own tests."""
import contextlib, os, random, signal, sys, unittest
sys.argv[1:] = ["--dev", os.environ["RDMALAB_DEVICE"]]
from args_parser import parser
parser.parse_args()

def outcome(test):
    random.seed(test.id())
    result = unittest.TestResult()
    test.run(result)
    troubles = result.failures + result.errors
    if troubles:
        return "failed " + troubles[0][1].strip().splitlines()[-1][:200]
    return "skipped " + result.skipped[0][1].splitlines()[0][:200] if result.skipped else "passed"

def each(suite):
    for test in suite:
        yield from each(test) if isinstance(test, unittest.TestSuite) else [test]

import tests
# A process each, since a test can wait for ever, or crash.
for test in each(unittest.defaultTestLoader.loadTestsFromModule(tests)):
    if not (child := os.fork()):
        os.setpgrp()
        signal.alarm(40)
        print("outcome", test.id(), outcome(test), flush=True)
        os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        print("outcome", test.id(), "failed by signal", status & 127, flush=True)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
