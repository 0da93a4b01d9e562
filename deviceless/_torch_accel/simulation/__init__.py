"""The simulators' presets and report, which TORCH_ACCEL_PIM needs without the device."""
