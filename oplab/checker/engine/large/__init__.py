"""One large example, judged on its device.

The kernel runs on all of it, and the reference on a chunk of rows at a time. The rows with the worst errors, and a
sample of the others, then go to the same judges as any example. `docs/verdicts.md` has the method.
"""
