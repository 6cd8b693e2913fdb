"""refuse.py CALL,CALL COMMAND...: runs a command with system calls refused, as a container's seccomp does."""

import ctypes
import errno
import os
import platform
import struct
import sys

NUMBERS = {"unshare": {"x86_64": 272, "aarch64": 97}[platform.machine()], "landlock_create_ruleset": 444}
LOAD_NUMBER, SKIP_UNLESS_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x00050000, 0x7FFF0000
SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2

program = [(LOAD_NUMBER, 0, 0, 0)]
for call in sys.argv[1].split(","):
    program += [(SKIP_UNLESS_EQUAL, 0, 1, NUMBERS[call]), (RETURN, 0, 0, FAIL | errno.EPERM)]
program.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
prctl = ctypes.CDLL(None).prctl
assert prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
os.execvp(sys.argv[2], sys.argv[2:])
