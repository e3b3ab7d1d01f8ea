"""Grades a solution to one of KernelBench's problems. The solution runs in a process that has no say in the verdict."""
