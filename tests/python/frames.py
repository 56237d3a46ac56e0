"""Tells a warm call, which runs no Python, from a cold one."""

import sys


def python_frames(call):
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return frames[1:]
