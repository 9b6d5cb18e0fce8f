"""The shape check, preprocessing, heads, devices and the fit loop."""
