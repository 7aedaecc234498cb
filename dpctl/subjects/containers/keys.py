"""What the join knows of the sources that read processes. A plain `list` reads none, and is spared their imports."""

from dpctl.capture import SourceKey
from dpctl.model.plugin_pods import PluginPods
from dpctl.model.processes import DeviceUse, RunningContainers

RUNNING_CONTAINERS: SourceKey[RunningContainers] = SourceKey("running-containers")
DEVICE_USE: SourceKey[DeviceUse] = SourceKey("device-use")
PLUGIN_PODS: SourceKey[PluginPods] = SourceKey("plugin-pods")
