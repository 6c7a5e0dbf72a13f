# promtool, taken out of Debian's package so that no Prometheus is installed and started.

FLEET_FOLDER := build/fleet-tools
ifneq ($(shell command -v dpkg-query),)
FLEET_TOOLS := $(FLEET_FOLDER)/promtool
endif

$(FLEET_FOLDER)/promtool:
	@mkdir -p $(@D)
	@cd $(@D) && apt-get download -qq prometheus 2>/dev/null \
		&& dpkg-deb --fsys-tarfile prometheus_*.deb | tar -xm --strip-components=3 ./usr/bin/promtool \
		&& rm prometheus_*.deb || echo "promtool is left out."
