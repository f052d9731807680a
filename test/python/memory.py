"""Counts the bytes that PyTorch's CPU allocator hands out."""

import itertools

import torch


def count_peak_bytes(function):
    """The most that is alive at once, of what `function` allocates."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        function()
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    events.sort(key=lambda each: each.start_ns())
    return max(itertools.accumulate(each.nbytes() for each in events))
