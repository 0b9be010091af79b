/* supervisor.h: tells systemd, if it started the process, how the gateway is doing. */
#pragma once

/* `state` is as for sd_notify, such as "READY=1". */
void kvg_supervisor_tell(const char *state);
