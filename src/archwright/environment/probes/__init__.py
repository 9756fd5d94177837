"""Code that runs in another Python, from 3.8 on. `environment.probing` puts it there.

A probe may import only the standard library, the engine's packages, and by relative names the
other `probes` folders and the start-up hook.
"""
