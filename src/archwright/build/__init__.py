"""From a locked recipe to a wheel: source, plan, compile, retarget, assemble."""
