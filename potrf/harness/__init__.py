"""The evaluator: cases, the worker process, timing, checks, reports and the command line."""
