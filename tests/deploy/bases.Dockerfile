# Stand-ins for the bases that a registry would give. The context is a Debian from debootstrap.

FROM scratch AS debian
COPY . /
# As in Debian's own image, a package starts no service and leaves no download.
RUN printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d \
    && echo 'APT::Keep-Downloaded-Packages false; Dir::Cache { pkgcache ""; srcpkgcache ""; };' \
        >/etc/apt/apt.conf.d/clean
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive

# Like python:slim, it has no bytecode for the standard library.
FROM debian AS python
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists && find /usr/lib/python3* -name '*.pyc' -delete
