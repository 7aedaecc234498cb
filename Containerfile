# `make dist` builds this. The base needs python3 (3.11 or later), sh and sleep.
ARG BASE=python:3.13-slim
FROM ${BASE}

# Compiled for the base's own Python, since the DaemonSet's root is read-only and caches nothing.
# The last step proves the base, and compiles what dpctl needs of a standard library that came without bytecode.
COPY dpctl.pyz /opt/dpctl.pyz
RUN python3 -m zipfile -e /opt/dpctl.pyz /opt/dpctl \
 && rm /opt/dpctl.pyz \
 && find /opt/dpctl -name '*.pyc' -delete \
 && python3 -m compileall -q /opt/dpctl \
 && mkdir -p /usr/local/bin \
 && printf '#!/bin/sh\nexec python3 -I /opt/dpctl "$@"\n' > /usr/local/bin/dpctl \
 && chmod 755 /usr/local/bin/dpctl \
 && dpctl --demo doctor --fail-on never > /dev/null

ENTRYPOINT ["dpctl"]
