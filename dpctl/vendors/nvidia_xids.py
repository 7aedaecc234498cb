"""What NVIDIA's error numbers mean for a GPU or an NVSwitch, by the action that NVIDIA publishes for each.

docs/hardware.md has the same table of Xids.
"""

from collections.abc import Iterable, Mapping

from dpctl.model.faults import Gravity

OFF_THE_BUS, RECOVERY_ACTION = 79, 154

# Restart the program.
_OF_A_PROGRAM: Mapping[str, Iterable[int]] = {
    "a program's work stopped making progress": (8,),
    "a program sent invalid commands": (11, 25, 32, 69),
    "a program raised an exception on the GPU": (13,),
    "a program used an invalid memory address": (31,),
    "a program was stopped after its own error": (43,),
    "a program's work was cancelled": (45,),
    "a program raised an exception in a copy engine": (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)),
    "a program raised an exception in the security engine": (60,),
    "a program raised an exception in the video decoder": (68, 83, 84, 88, 89, 96, 97, 98),
    "a program raised an exception in the JPEG decoder": (82, *range(99, 106)),
    "a program raised an exception in the optical flow engine": (86, 139),
    "a program's commands arrived damaged": (80,),
}
# Nothing, or at most that.
_NOTICES: Mapping[str, Iterable[int]] = {
    "the firmware that switches between programs had an error": (37, 38, 44, 66, 67),
    "bad memory will be replaced at the next reset": (63,),
    "many corrected memory errors": (92,),
    "the GPU's own records have been written too often": (93,),
    "a memory error was contained to one program": (94,),
    "a test message from the board's controller": (106, 107),
    "corrected errors on the link to the CPU": (121,),
    "a peer refused an access over NVLink": (137,),
    "an error on CUDA's fast path": (141,),
    "the deep learning engine had an error": (152, 153),
    "a part of the GPU could not be taken out of use": (157, 161),
    "a memory channel will be taken out of use": (160,),
    "power smoothing was turned on or off, or is wearing out": (162, 163, 164, 165),
}
# Look into it, or ask NVIDIA.
_SUSPECT: Mapping[str, Iterable[int]] = {
    "a virtual GPU could not start": (78,),
    "the video encoder had an error": (142,),
    "an NVLink error": range(144, 151),
    # It also comes to the healthy neighbours of a GPU that has failed.
    "the driver asks for a reset or a reboot": (RECOVERY_ACTION,),
    "an access to the CPU's memory failed": (159,),
    "confidential computing had an error": (166, 170),
    "errors in the memory that the firmware keeps for itself": (168,),
}
# Reset the GPU, restart the machine, or mend it.
_HARDWARE: Mapping[str, Iterable[int]] = {
    "the GPU stopped working": (46,),
    "uncorrectable memory error": (48, 171, 172),
    "a power cable of the GPU is not connected": (54,),
    "a microcontroller of the GPU halted": (62, 169),
    "bad memory could not be replaced": (64,),
    "NVLink error": (74, 155),
    "the GPU has fallen off the bus": (OFF_THE_BUS,),
    "a memory error could not be contained": (95,),
    "a switch between programs timed out": (109,),
    "the GPU locked itself after a security fault": (110,),
    "the GPU's firmware did not answer": (119,),
    "the GPU's firmware failed": (120,),
    "an NVLink could not be trained": (136,),
    "unrecovered memory error": (140,),
    "the GPU failed to initialise": (143,),
    "the keys for confidential computing could not be renewed": (151,),
    "a part of the GPU must be taken out of use by a reset": (156,),
    "an access inside the GPU timed out": (158,),
    "an access over PCIe timed out": (167,),
}


def _by_number(gravity: Gravity, meanings: Mapping[str, Iterable[int]]) -> dict[int, tuple[Gravity, str]]:
    return {number: (gravity, meaning) for meaning, numbers in meanings.items() for number in numbers}


XIDS = {
    **_by_number(Gravity.APPLICATION, _OF_A_PROGRAM),
    **_by_number(Gravity.NOTICE, _NOTICES),
    **_by_number(Gravity.SUSPECT, _SUSPECT),
    **_by_number(Gravity.HARDWARE, _HARDWARE),
}
# Any other SXid depends on its port, and its line says whether it was fatal.
SXIDS = {
    **_by_number(Gravity.NOTICE, {"the NVSwitch began or ceased to slow down for heat": (10004, 10005)}),
    **_by_number(Gravity.SUSPECT, {"the NVSwitch's controller did not take a command": (26003, 26004)}),
    **_by_number(
        Gravity.HARDWARE,
        {
            "fatal error of the whole NVSwitch": (10003, 10007, 12020, 22003, 22011, *range(23001, 23018)),
            "the NVSwitch shut down for heat": (10006,),
            "the NVSwitch's controller halted, or did not start": (26001, 26002, 26006, 26007, 26008),
        },
    ),
}
