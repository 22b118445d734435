"""The messages and settings that pass between triton_repro and the worker, as JSON.

    common.py     parts that several messages share
    probe.py      a job for the probe server, and its report
    settings.py   the JSON variables of the environment that steer the hook in the user's program
    records.py    what the hook writes down about a compile or a launch
    scan.py       the events in a scan's log
    gpu.py        a job for the GPU server, and its report
    inductor.py   the plan for compiling kernels that torch.compile generated

The side that sends a message builds it as one of these TypedDicts. The worker also reads them as such. triton_repro
validates what it receives into its own types, and a test checks that it reads no key that is never sent.

This file holds only names, because the hook imports it in every Python process that the user's program starts.
"""

# Variables of the environment. settings.py has the type of each value.
HOOK_VARIABLE = "REPRO_CAPTURE"
LAUNCHES_VARIABLE = "REPRO_LAUNCHES"
SCAN_VARIABLE = "REPRO_SCAN"
WRITES_VARIABLE = "REPRO_WRITES"
SCAN_TEST_VARIABLE = "REPRO_SCAN_TEST"  # the name of the running test, so that its subprocesses know it too

# Files whose presence is the message. The first four are in HookSettings' folder, and the others in LaunchSettings'.
SKIPPED_LAUNCH_FILE = "launched"  # a launch was skipped, so the program has worked with outputs that nobody wrote
BRANCH_FILE = "branched"  # what the program launches depends on such outputs; it holds the place
UNSEEN_CHILD_FILE = "unseen-child"  # the program started Python without the hook; it holds the place
TORCH_COMPILE_FILE = "torch-compile"  # torch.compile has failed on the fake GPU; it holds torch's version
STUCK_FILE = "stuck"  # the GPU never finished
GPU_ERROR_FILE = "error"  # the GPU has faulted; it holds the driver's message
RUNS_ALONE_FILE = "alone"  # the program has used a file, a socket or another program, so two runs could clash

# Files in LaunchSettings' folder to which each process appends. All but the first have a line of JSON for each entry.
LAUNCH_COUNT_FILE = "launches"  # one byte for each launch
ENDINGS_FILE = "endings"  # records.CheckEnding
MEMORY_FILE = "memory"  # records.MemoryUse
MISSED_FILE = "missed"  # the steps of launches that were worth keeping, when there was no time left to copy them

CANCEL = "cancel"  # sent to a server in place of a job: kills the job that is running, if there is one
REFUSAL = "Refused: "  # starts the line in which record/inductor_kernels.py says why it will not compile
FREE_ORDER = "an order that Triton is free to choose"  # an audit's `inexact`, for one
