"""The plugins, IDs, programs and log lines that belong to no one vendor."""

from dpctl.model.machine import PCI_ADDRESS
from dpctl.vendors.generic_log import KERNEL, LOG_RULES, PCIE
from dpctl.vendors.vendor import (
    HARMLESS,
    NOT_KNOWN,
    PLUGIN_POD,
    Family,
    IdShape,
    Key,
    KnownError,
    PluginName,
    Vendor,
    harmful,
)

# As Intel's drivers, DraNet and the SR-IOV driver write a PCI address at the start of a device's name.
DRA_ADDRESS = r"(?:pci-)?([0-9a-f]{4})-([0-9a-f]{2})-([0-9a-f]{2})-([0-7])(?:-|$)", r"\1:\2:\3.\4"
_SHORT_ADDRESS = r"[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]"
_PANICS_VIRT_HANDLER = harmful("take updates from the kubelet and crash virt-handler at the next kubelet restart")


NO_SUCH_HANDLER = KnownError(
    r'no runtime for "([\w.-]+)" is configured|failed to find runtime handler ([\w.-]+)',
    "The runtime lacks the handler that the pod's RuntimeClass names. Add it, and restart the runtime.",
)

_KNOWN_ERRORS = (
    NO_SUCH_HANDLER,
    KnownError("unresolvable CDI devices", "No spec that the runtime accepts has the device. Generate the spec again."),
    KnownError(
        "Key was rejected by service|Loading of unsigned module is rejected",
        "The kernel loads only signed modules. Install signed ones, enrol their key, or turn Secure Boot off.",
    ),
    KnownError(
        r"NET/IB : No device found",
        "NCCL found no RDMA adapter, and falls back on slow sockets. Have the pod request one.",
        is_pods_own=True,
    ),
    KnownError(
        r"ibv_(?:reg_mr|create_[qc][pq])\w* failed with error Cannot allocate memory",
        "The container may lock too little memory. Set LimitMEMLOCK=infinity for the runtime's service.",
    ),
    KnownError(
        r"insufficient shared memory|(?:creating|extend) shared memory segment|failed to extend /dev/shm",
        "Its /dev/shm is too small. Mount an emptyDir with the medium Memory there.",
        is_pods_own=True,
    ),
    KnownError(
        r"group [0-9]+ is not viable",
        "Another function of the device's IOMMU group has a driver of the host's. Bind all of them to vfio-pci.",
    ),
    KnownError(
        r"version `GLIBC_[0-9.]+' not found",
        "A program was built for a newer C library than it finds. For a hook or a toolkit, install the build for the"
        " host's system.",
    ),
    KnownError(
        r"GLIBC_PRIVATE",
        "The container mixes two C libraries, as when a hook or a CDI spec brings in the host's. See which ldconfig"
        " and which folders the spec's hooks name.",
    ),
    KnownError(
        r"bind: (?:address already in use|permission denied)",
        "It cannot make its socket, or replace an old one. A plugin must run as root, and only once on a node.",
    ),
    KnownError(
        r"violates PodSecurity",
        "Pod Security refuses it. Label its namespace pod-security.kubernetes.io/enforce=privileged.",
    ),
    KnownError(
        r"insufficient quota to match these scopes|exceeded quota|failed quota",
        "A quota refuses it. Give its namespace a ResourceQuota that allows it and its priority class.",
    ),
    KnownError(
        r"too many open files",
        "Where a watcher fails with that, the node's inotify instances are used up: raise the sysctl"
        " fs.inotify.max_user_instances. Otherwise raise the program's limit on open files.",
    ),
    KnownError(
        r"incorrect RDMA subsystem network namespace",
        "The shared RDMA plugin needs the kernel's shared mode: `rdma system set netns shared`, and netns_mode=1 for"
        " ib_core. SR-IOV pods on this node may rely on the exclusive one.",
    ),
    # These come last, since a vendor's program that is not found is no mistake of the pod's.
    KnownError(
        r"executable file (?:\S+ )?not found|no command specified|exec format error"
        r'|exec: "|chdir to cwd',
        "The image cannot run the container's command. Correct the command, the working directory or the image.",
        is_pods_own=True,
    ),
    KnownError(
        r"no users found|unable to find (?:user|group)|invalid environment variable|argument list too long"
        r"|memory limit too low|container init was OOM-killed|cannot load seccomp profile|apparmor profile not found"
        r"|NetworkAttachmentDefinition|network-attachment-definition|/pods/[0-9a-f-]+/volume(?:s|-subpaths)/",
        "The pod's spec asks for something that cannot be had. Correct it.",
        is_pods_own=True,
    ),
)

GENERIC = Vendor(
    "any vendor",
    families=(
        Family(
            "KubeVirt",
            stream=_PANICS_VIRT_HANDLER,
            allocate=HARMLESS,
            socket=r"kubevirt-(?:(kvm|tun|vhost-net|vhost-vsock|sev)|.+)\.sock",
            resource_from_socket=r"devices.kubevirt.io/\1",
            resource=r"devices\.kubevirt\.io/.+",
            process=r"virt-handler",
        ),
        Family(
            "KubeVirt USB",
            stream=_PANICS_VIRT_HANDLER,
            allocate=harmful("change the owner of the device node on the host"),
            socket=r"kubevirt-usb-.+",
        ),
        Family(
            "KubeVirt IOMMUFD",
            stream=_PANICS_VIRT_HANDLER,
            allocate=harmful("leave an open descriptor and a socket behind"),
            socket=r"kubevirt-iommu.*",
            resource=r"devices\.kubevirt\.io/iommu.*",
        ),
        Family(
            "generic-device-plugin",
            stream=harmful("leave a second scanner running, which can hide an unplugged device from the kubelet"),
            allocate=HARMLESS,
            socket=r"gdp-.+-\d+\.sock",
            resource=r"squat\.ai/.+",
            process=r"generic-device-plugin",
            ids=r"[0-9a-f]{40}",
        ),
        Family(
            "SR-IOV",
            stream=HARMLESS,
            allocate=HARMLESS,
            socket=r"plugins_registry/[^_]+\.[^_]+_.+\.sock",
            resource=r".+/.*sriov.*",
            process=r"sriovdp",
            ids=PCI_ADDRESS,
            needs_its_ids=True,
        ),
        Family(
            "RDMA shared",
            stream=harmful("take device updates from the kubelet for as long as it is open"),
            allocate=HARMLESS,
            resource=r"rdma/.+",
            process=r"k8s-rdma-shared-dp",
            ids=r"\d+",
        ),
        Family(
            "Akri",
            stream=HARMLESS,
            allocate=harmful("claim a slot of the device for the whole cluster"),
            socket=r"(?!nvidiaGPU-|gdp-).+-[0-9a-f]{6}-\d{10}\.sock",
            resource=r"akri\.sh/.+",
            ids=r".+-\d+",
        ),
        Family(
            "smarter-device-manager",
            stream=HARMLESS,
            allocate=HARMLESS,
            socket=r"smarter-(.+)\.sock",
            resource_from_socket=r"smarter-devices/\1",
            resource=r"smarter-devices/.+",
            process=r"smarter-device-manage.*",
            ids=r"\d+",
        ),
        Family(
            "macvtap",
            stream=NOT_KNOWN,
            allocate=harmful("delete and recreate a network interface on the host"),
            socket=r"macvtap\.network\.kubevirt\.io_(.+?)(?:\.sock)?",
            resource_from_socket=r"macvtap.network.kubevirt.io/\1",
            resource=r"macvtap\.network\.kubevirt\.io/.+",
            ids=r".+Mvp\d+",
            ids_are_distinctive=True,
        ),
        Family(
            "AF_XDP",
            stream=harmful("get no list, or take the only one that is meant for the kubelet"),
            allocate=harmful("cycle the interface and load a BPF program onto it"),
            socket=r"afxdp-(.+)\.sock",
            resource_from_socket=r"afxdp/\1",
            resource=r"afxdp/.+",
            process=r"afxdp-dp",
        ),
    ),
    id_shapes=(
        # AMD, SR-IOV, QAT, FPGAs and passthrough
        IdShape(rf"(?P<device>{PCI_ADDRESS}|{_SHORT_ADDRESS})", Key.ADDRESS),
        IdShape(rf"(?P<device>{PCI_ADDRESS})(?P<replica>#\d+)", Key.ADDRESS, chosen_by="HAMi"),
        # KubeVirt, and NVIDIA's sandbox plugin
        IdShape(r"(?P<device>\d+)", Key.VFIO_NUMBER, resource=r"(?!rdma/|smarter-devices/).*"),
        # Shares of a device that the host cannot be asked about
        IdShape(r".+(?P<replica>::\d+)", marks_one_replica=True),
        IdShape(r".+(?P<replica>(?:/vgpu|-_-)\d+)"),
    ),
    plugin_names=(
        # A driver's name has no slash.
        PluginName("DRA", r"dra.*kubelet-?plugin", r"(?!gpu\.nvidia\.com)[^/]+"),
        PluginName("RDMA", rf"rdma.*{PLUGIN_POD}", r"(?i).*(?:rdma|hca|roce|infiniband).*"),
        PluginName(
            "SR-IOV", rf"sriov.*{PLUGIN_POD}|kube-sriovdp", r"(?i).*(?:sriov|vf|nic|dpdk|mlx).*|openshift\.io/.+"
        ),
        PluginName("KubeVirt", r"^virt-handler-.*/virt-handler$", r"devices\.kubevirt\.io/.+"),
    ),
    services=(
        # Monitors and plugins, and then the console.
        r".*(?:exporter|device-plugin)|.*[-_]export?e?|k8s-device-plug|gpud|gpustat"
        r"|kubelet|cadvisor|telegraf|collectd|netdata|system-probe|opensm"
        r"|systemd|systemd-logind|plymouthd|Xorg"
    ),
    known_errors=_KNOWN_ERRORS,
    reporters=(PCIE, KERNEL),
    log_rules=LOG_RULES,
)
