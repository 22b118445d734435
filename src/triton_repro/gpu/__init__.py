"""All about failures that show only when a kernel runs: a fault, a hang or a wrong result.

The commands call it at three points:

    find_launch.watch_launches   runs the user's program, and returns the launches that may be the problem
    confirm.confirm_launch       replays them, and tells whether the kernel or the compiler is at fault.
                                 If the program's own check fails, verdict.py ties a launch to it first
    plan.launch_plan             reduces one, and says what goes into its bundle

Three words are used throughout:

    control      another way to compile that must not change what the kernel computes
    audit        a run in Triton's interpreter, on the CPU, that looks for bugs of the kernel's own
    flaw         such a bug: a false hint, an access out of bounds, a race or an endless loop
"""
