"""From the streamlined graph to the host's hardware nodes, one for one."""
