"""The vendors of which little more is known than their plugins."""

import re

from dpctl.model.faults import Gravity
from dpctl.model.hardware import FIRMWARE, Adapter, Kind
from dpctl.model.log_signs import (
    ADDRESS,
    RELOADED,
    DriverLoaded,
    FaultLine,
    LogRule,
    Reporter,
    about_a_device,
    cure_rule,
    failed_probe_rules,
    fault_rule,
    refused_module_rules,
)
from dpctl.model.machine import PciFunction
from dpctl.vendors import damage
from dpctl.vendors.vendor import (
    HARMLESS,
    HIDES_FAULTS,
    NOT_KNOWN,
    PLUGIN_POD,
    STOPS_SERVER,
    TAKES_AN_ASSIGNMENT,
    Family,
    IdShape,
    KnownError,
    PluginName,
    Stack,
    Vendor,
    harmful,
)

_INTEL, _AMAZON, _HABANA, _HUAWEI = "8086", "1d0f", "1da3", "19e5"
_EFA = Adapter("EFA", r".+/efa", driver="efa", device_ids="efa")

_XE = Reporter("xe", "Bind the GPU to its driver again, or reboot.", "GPU", kind=Kind.GPU)
_NEURON = Reporter(
    "neuron", "Reboot; if the fault returns, replace the instance.", "accelerator", names=("neuron", "NEURON")
)
_GAUDI = Reporter(
    "habanalabs",
    "Reload habanalabs or reboot; if the fault returns, have the card checked.",
    "accelerator",
    names=("habanalabs",),
    kind=Kind.ACCELERATOR,
)
# Its lines begin with the card's address or with its name, and those that matter have the address somewhere.
_OF_A_GAUDI = rf"(?:habanalabs|accel) (?=.*?{ADDRESS}).*"


def _neuron_error(match: re.Match[str]) -> FaultLine:
    """The line has the device's number, from which nothing leads to its address."""
    kind, number = match["kind"], re.search(r"\bnd-id=([0-9]{1,3})\b", match.string)
    reason = f"{f'neuron{number[1]}' if number else 'Neuron'}: {kind.lower().replace('_', ' ')}"
    gravity = Gravity.HARDWARE if "UNCORRECTABLE" in kind else Gravity.SUSPECT
    return FaultLine("", _NEURON.name, reason, gravity, reason)


def _intels_kind(function: PciFunction) -> Kind | None:
    """Its other co-processors do cryptography, and are on most of its server boards."""
    if not (function.device_class or "").startswith("0b40"):
        return None
    return Kind.ACCELERATOR if (function.device or "").startswith("225") else Kind.OTHER  # Xeon Phi


def _amazons_kind(function: PciFunction) -> Kind | None:
    if (function.device_class or "").startswith("0880"):
        return Kind.ACCELERATOR  # Inferentia and Trainium
    return Kind.NIC if function.driver == _EFA.driver else None


INTEL = Vendor(
    "Intel",
    _INTEL,
    families=(
        Family(
            "Intel",
            stream=STOPS_SERVER,
            allocate=HARMLESS,
            socket=r"([a-z]+\.intel\.com)-(.+)\.sock",
            resource_from_socket=r"\1/\2",
            resource=r"(?:gpu|qat|sgx|dsa|iaa|dlb|npu|fpga)\.intel\.com/.+",
            process=r"intel_[a-z]+_device_plugin",
        ),
    ),
    id_shapes=(
        IdShape(r"(?P<device>(?:card|accel)\d+)(?P<replica>-\d+)", vendor=_INTEL, resource=r"[gn]pu\.intel\.com/.+"),
    ),
    plugin_names=(PluginName("Intel", r"intel-\w+-plugin", r".+\.intel\.com/.+", _INTEL),),
    resources=r"[gn]pu\.intel\.com/(?!.*monitoring).+",
    scheduler_resources=r"gpu\.intel\.com/(?:millicores|memory\.max|tiles)",
    domain="intel.com",
    is_integrated=lambda _, __, gpu: gpu.pci.address.startswith("0000:00:02."),
    stack=Stack(
        ("i915", "xe"),
        if_not_taken="See in `dmesg` whether it asks for force_probe, which means that the kernel is too old for this"
        " GPU, or lacks firmware in /lib/firmware/i915 or /lib/firmware/xe.",
    ),
    kind_of=_intels_kind,
    reporters=(_XE,),
    log_rules=(
        fault_rule(
            " as wedged",
            about_a_device(".* as wedged", "xe"),
            _XE,
            "wedged",
            Gravity.HARDWARE,
            "xe: the driver has given the GPU up",
        ),
    ),
    services=r"xpu-smi|xpumd|intel_gpu_(?:top|devic)",
)

AMAZON = Vendor(
    "Amazon",
    _AMAZON,
    families=(
        Family(
            "AWS Neuron",
            stream=NOT_KNOWN,
            # It has no public source. Its manual shows it taking the devices from an annotation on the pod.
            allocate=harmful("risk using up the device assignment of a real pending pod"),
            socket=r"(neuron(?:core|device)?)-devplugin\.sock",
            resource_from_socket=r"aws.amazon.com/\1",
            resource=r"aws\.amazon\.com/neuron(?:core|device)?",
        ),
        Family(
            "Nitro Enclaves",
            stream=HARMLESS,
            allocate=HARMLESS,
            socket=r"(nitro_enclaves(?:_cpus)?)\.sock",
            resource_from_socket=r"aws.ec2.nitro/\1",
            resource=r"aws\.ec2\.nitro/nitro_enclaves(?:_cpus)?",
            ids=r"nitro_enclaves(?:_cpus)?_\d+",
        ),
    ),
    id_shapes=(IdShape(r"(?P<device>rdmap\d+s\d+\w*|efa_\d+)", vendor=_AMAZON, resource=_EFA.resource),),
    plugin_names=(
        PluginName(_EFA.name, rf"efa.*{PLUGIN_POD}", _EFA.resource),
        PluginName("Neuron", rf"neuron.*{PLUGIN_POD}", r"aws\.amazon\.com/neuron.*", _AMAZON),
    ),
    resources=r"aws\.amazon\.com/neuron.*",
    kind_of=_amazons_kind,
    adapters=(_EFA,),
    other_classes=("0x0880",),
    stack=Stack(("neuron",), drivers=("neuron-driver",), device_files=("/dev/neuron0",)),
    known_errors=(
        KnownError(
            "This runtime requires Neuron Driver version",
            "The image's Neuron runtime is newer than the node's driver. Upgrade aws-neuronx-dkms, or use an older"
            " image.",
            is_pods_own=True,
        ),
    ),
    read_damage=damage.of_neuron,
    reporters=(_NEURON,),
    log_rules=(
        LogRule("NEURON_HW_ERR=", r"(?:neuron\S* .*?)?NEURON_HW_ERR=(?P<kind>[A-Z_]{1,60})", _neuron_error),
        *refused_module_rules("neuron", _NEURON),
        LogRule(
            "Neuron Driver Started",
            ".*Neuron Driver Started",
            lambda _: DriverLoaded("neuron", (_NEURON.name,)),
            is_outcome=True,
        ),
    ),
    services="neuron-monitor",
)

HABANA = Vendor(
    "Habana",
    _HABANA,
    families=(
        Family(
            "Habana",
            stream=HIDES_FAULTS,
            allocate=HARMLESS,
            socket=r"(.+)_habanalabs\.sock",
            resource_from_socket=r"habana.ai/\1",
            resource=r"habana\.ai/.+",
            process=r"habanalabs-device-plugin",
        ),
    ),
    plugin_names=(PluginName("Gaudi", rf"habana.*{PLUGIN_POD}", r"habana\.ai/.+", _HABANA),),
    resources=r"habana\.ai/.+",
    read_damage=damage.of_gaudi,
    identity_files={FIRMWARE: "cpucp_ver"},
    reporters=(_GAUDI,),
    log_rules=(
        fault_rule(
            "NOT usable",
            f"{_OF_A_GAUDI}NOT usable",
            _GAUDI,
            "health",
            Gravity.HARDWARE,
            "Gaudi: the driver has given the card up",
        ),
        fault_rule(
            "stopping hard reset",
            f"{_OF_A_GAUDI}stopping hard reset",
            _GAUDI,
            "health",
            Gravity.HARDWARE,
            "Gaudi: a reset of the card failed",
        ),
        fault_rule(
            "heartbeat failed",
            f"{_OF_A_GAUDI}heartbeat failed",
            _GAUDI,
            "health",
            Gravity.SUSPECT,
            "Gaudi: the firmware missed its health checks",
        ),
        *failed_probe_rules("habanalabs", _GAUDI),
        cure_rule("finished resetting", f"{_OF_A_GAUDI}Successfully finished resetting", "the card was reset"),
        cure_rule("added device", f"{_OF_A_GAUDI}Successfully added device", RELOADED),
    ),
    services="hl-smi",
)

HUAWEI = Vendor(
    "Huawei",
    _HUAWEI,
    families=(
        Family(
            "Huawei Ascend",
            stream=harmful("stop all its updates and restart its server when the stream closes"),
            allocate=harmful("mark a real pending pod as served, if it runs in Volcano mode"),
            socket=r"(Ascend\d.*)\.sock",
            resource_from_socket=r"huawei.com/\1",
            # HAMi's scheduler alone counts the names that end in -memory and -core.
            resource=r"huawei\.com/(?:Ascend\d(?!.*-(?:memory|core)$).*|npu|npu-core)",
            ids=r"Ascend\d\w*(?:-[\w.]+)*-\d+",
            ids_are_distinctive=True,
        ),
        Family(
            "HAMi for Ascend",
            stream=HIDES_FAULTS,
            allocate=TAKES_AN_ASSIGNMENT,
            socket=r"(Ascend\d.*)\.sock",
            resource_from_socket=r"huawei.com/\1",
            resource=r"huawei\.com/Ascend\d(?!.*-(?:memory|core)$).*",
            ids=r"(?!Ascend).+-\d+",
            needs_its_ids=True,
        ),
    ),
    plugin_names=(PluginName("Ascend", rf"ascend.*{PLUGIN_POD}", r"huawei\.com/.+", _HUAWEI),),
    resources=r"huawei\.com/(?:Ascend|npu).*",
    scheduler_resources=r"huawei\.com/Ascend.*-(?:memory|core)",
    services="npu-smi",
)

GOOGLE = Vendor(
    "Google",
    "1ae0",
    families=(
        Family(
            "Google TPU",
            stream=STOPS_SERVER,
            allocate=harmful("empty the TPU log folder of the jobs that are running"),
            socket=r"tpu.*",
            resource_from_socket="google.com/tpu",
            resource=r"google\.com/tpu",
        ),
    ),
    resources=r"google\.com/tpu",
)

CAMBRICON = Vendor(
    "Cambricon",
    "cabc",
    families=(
        Family(
            "Cambricon",
            stream=harmful("take a device fault from the kubelet, and then restart the plugin"),
            allocate=NOT_KNOWN,
            socket=r"cambricon\.sock",
            resource=r"cambricon\.com/mlu.*",
        ),
    ),
    resources=r"cambricon\.com/.+",
)
