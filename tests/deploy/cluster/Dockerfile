# The guest's disk, and stand-ins for the other images that a cluster would pull.

FROM debian AS pause
ENTRYPOINT ["sleep", "infinity"]

FROM debian AS nginx
COPY conda/sbin/nginx /opt/nginx/sbin/
COPY conda/lib /opt/nginx/lib
ENV PATH=/opt/nginx/sbin:$PATH
STOPSIGNAL SIGQUIT

FROM debian AS redis
RUN apt-get update && apt-get install --yes --no-install-recommends redis-server

FROM debian AS node
RUN apt-get update && apt-get install --yes --no-install-recommends conntrack containerd \
    containernetworking-plugins iproute2 iptables kmod linux-image-cloud-amd64 runc tini
COPY conda/bin /usr/local/bin
COPY node /etc/node
